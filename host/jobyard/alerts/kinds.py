"""From a notifier's keys to something that can send."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from jobyard.access.vault import Vault
from jobyard.alerts import channels
from jobyard.alerts.line import Attempt
from jobyard.alerts.masking import mask, sensitive_words
from jobyard.alerts.routes import Route, split_keys
from jobyard.hooks import manager
from jobyard.model.alert import Alert, one_line
from jobyard.model.alert_records import Notifier
from jobyard.model.channel import Channel, Undeliverable
from jobyard.model.config import LocalConfig
from jobyard.model.errors import JobyardError, Refused, did_you_mean
from jobyard.model.job import Keys
from jobyard.model.reach import Reach
from jobyard.model.secret_refs import fill_references, find_references
from jobyard.store import Tx

_LONGEST_KEYS = 64_000
_LONGEST_ERROR = 500
_CREDENTIALS = ("user", "password", "headers")


def check_notifier(keys: Mapping[str, Any]) -> None:
    """Checks all that can be checked without the values of its secrets."""
    try:
        written = json.dumps(dict(keys), allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, TypeError, RecursionError):
        raise Refused(
            'a notifier must be a table of text, numbers and lists, like { kind = "email" }'
        ) from None
    if len(written) > _LONGEST_KEYS:
        raise Refused(f"this notifier is too long; use at most {_LONGEST_KEYS:,} characters")
    _rehearse(keys)


def check_team_notifier(keys: Keys, reach: Reach) -> None:
    """Refuses now what would be refused at each delivery."""
    _rehearse(keys, reach)


def _rehearse(keys: Mapping[str, Any], reach: Reach | None = None) -> None:
    route, options = split_keys(keys)
    references = dict(find_references(options))
    stand_ins = {name: channels.stand_in(route.kind, path[0]) for path, name in references.items()}
    try:
        with _masked(sensitive_words(options, {})):
            channel = _make(route.kind, fill_references(options, stand_ins))
            for host in _hosts_for_team(channel, route.kind) if reach else ():
                if reach and host != channels.UNKNOWN_HOST:
                    reach.check_name(host)
    except Refused as error:
        if not (error.path and any(path[:1] == error.path[:1] for path in references)):
            raise
        if "unknown key" in str(error):
            raise


def _make(kind: str, options: Keys) -> Channel:
    try:
        channel: Channel | None = manager(channels).hook.jobyard_channel(kind=kind, options=options)
    except Refused as error:
        if "unknown key" in str(error) and (
            hint := did_you_mean("".join(map(str, error.path)), Route.known_keys())
        ):
            raise Refused(f'unknown key "{error.path[-1]}"{hint}', path=error.path) from None
        raise
    except (Exception, SystemExit) as error:
        raise Refused(
            f'an installed kind failed on this "{kind}" notifier ({type(error).__name__}: {error}); '
            "correct the notifier, or that extension"
        ) from None
    if channel is None:
        hint = did_you_mean(kind, channels.KINDS) or f"; choose from {', '.join(channels.KINDS)}"
        raise Refused(f'unknown kind "{kind[:100]}"{hint}', path=("kind",))
    return channel


def _hosts_for_team(channel: Channel, kind: str) -> list[str]:
    if not hasattr(channel, "check_for_team"):
        raise Refused(f'only an admin may define a notifier of kind "{kind}"; ask one', path=("kind",))
    return list(channel.check_for_team())


@contextmanager
def _masked(words: list[str]) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise Refused(mask(str(error), words), path=error.path) from None


@dataclass(frozen=True)
class Sender:
    """A notifier with its secrets at hand, so that it can send without the database."""

    notifier: Notifier
    secrets: Mapping[str, str]
    confined: bool
    fault: str | None = None  # why its secrets are not to be had

    @classmethod
    def prepare(cls, tx: Tx, vault: Vault, notifier: Notifier) -> "Sender":
        references = dict(find_references(notifier.keys))
        # Whoever sets the secret that holds an address decides where it sends, whoever defined it.
        steered = any(path[0] not in _CREDENTIALS for path in references)
        group = tx.people.groups().get(notifier.group) if steered else None
        confined = not notifier.by_admin or (steered and not (group and group.trusted))
        try:
            return cls(notifier, vault.reveal(tx, notifier.group, set(references.values())), confined)
        except Refused as error:
            return cls(notifier, {}, confined, str(error))

    def send(self, alert: Alert, config: LocalConfig, base_url: str | None) -> None:
        """Raises only `Undeliverable`, with no secret in it."""
        if self.fault:
            raise Undeliverable(self.fault)
        route, options = split_keys(self.notifier.keys)
        attempt = Attempt(Reach(config.group(self.notifier.group).notify) if self.confined else None)

        def work() -> None:
            channel = _make(route.kind, fill_references(options, self.secrets))
            for host in _hosts_for_team(channel, route.kind) if self.confined else ():
                attempt.check(host)
            channel.send(replace(alert, url=_link(alert, base_url)), attempt)

        try:
            attempt.run(work)
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, JobyardError) else f"{type(error).__name__}: {error}"
            cause = one_line(mask(cause, sensitive_words(options, self.secrets)), _LONGEST_ERROR)
            raise Undeliverable(cause, retry=not isinstance(error, Undeliverable) or error.retry) from None


def _link(alert: Alert, base: str | None) -> str | None:
    if base is None:
        return None
    page = f"/runs/{alert.run}" if alert.run else f"/jobs/{alert.job}" if alert.job else "/"
    return base.rstrip("/") + page
