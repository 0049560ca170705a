"""From a notifier's keys to something that can send."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from jobyard.access.vault import Vault
from jobyard.alerts import channels
from jobyard.alerts.delivery.credential_masking import mask, sensitive_words
from jobyard.alerts.delivery.transport import Attempt
from jobyard.alerts.routing.routes import Route, split_keys
from jobyard.hooks import manager
from jobyard.model.alert import Alert, one_line
from jobyard.model.channel import Channel, Undeliverable
from jobyard.model.config import LocalConfig
from jobyard.model.errors import JobyardError, Refused, did_you_mean
from jobyard.model.job_spec import Keys
from jobyard.model.network_policy import NetworkPolicy
from jobyard.model.notifier import Notifier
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


def check_team_notifier(keys: Keys, reach: NetworkPolicy) -> None:
    """Refuses now what would be refused at each delivery."""
    _rehearse(keys, reach)


def _rehearse(keys: Mapping[str, Any], reach: NetworkPolicy | None = None) -> None:
    route, options = split_keys(keys)
    _check_spelling(route.kind, options)
    secret_keys = {path[0] for path, _ in find_references(options)}
    rehearsed = {key: _with_stand_ins(route.kind, key, value) for key, value in options.items()}
    try:
        channel = _make(route.kind, rehearsed)
        if reach is not None:
            for host in set(_hosts_for_team(channel, route.kind)) - {channels.UNKNOWN_HOST}:
                reach.check_name(host)
    except Refused as error:
        # No stand-in can suit every option of an installed kind; the real value is checked when it sends.
        if route.kind in channels.KINDS or secret_keys.isdisjoint(error.path[:1]):
            raise Refused(mask(str(error), sensitive_words(options, {})), path=error.path) from None


def _check_spelling(kind: str, options: Keys) -> None:
    if kind in channels.KINDS:
        known = [*Route.known_keys(), *channels.KINDS[kind].known_keys()]
        for key in options:
            if key not in known:
                hint = did_you_mean(key, known) or f"; the keys of this kind are {', '.join(known)}"
                raise Refused(f'unknown key "{key[:100]}"{hint}', path=(key,))


def _with_stand_ins(kind: str, key: str, value: object) -> object:
    return fill_references(value, {name: channels.stand_in(kind, key) for _, name in find_references(value)})


def _make(kind: str, options: Keys) -> Channel:
    try:
        channel: Channel | None = manager(channels).hook.jobyard_channel(kind=kind, options=options)
    except Refused:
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
        group = tx.accounts.groups().get(notifier.group) if steered else None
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
        attempt = Attempt(NetworkPolicy(config.group(self.notifier.group).notify) if self.confined else None)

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
