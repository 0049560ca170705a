"""The built-in kinds of notifier. They register through the same hook as an extension's."""

from collections.abc import Callable, Mapping
from typing import Any

from jobyard.alerts.channels.apprise import Apprise
from jobyard.alerts.channels.mail import Email
from jobyard.alerts.channels.syslog import Syslog
from jobyard.alerts.channels.web import Webhook
from jobyard.hooks import hookimpl
from jobyard.model.channel import TeamChannel

KINDS: dict[str, Callable[[object], TeamChannel]] = {
    "email": Email.parse,
    "webhook": Webhook.parse,
    "apprise": Apprise.parse,
    "syslog": Syslog.parse,
}
UNKNOWN_HOST = "secret.invalid"


@hookimpl(trylast=True)
def jobyard_channel(kind: str, options: Mapping[str, Any]) -> TeamChannel | None:
    return KINDS[kind](options) if kind in KINDS else None


def stand_in(kind: str, key: object) -> str:
    """A value to check a notifier with, in place of a secret's."""
    if key == "url":
        return f"{'json' if kind == 'apprise' else 'https'}://{UNKNOWN_HOST}"
    return f"someone@{UNKNOWN_HOST}" if key in ("from", "to") else UNKNOWN_HOST
