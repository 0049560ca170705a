"""The built-in kinds of notifier. They register through the same hook as an extension's."""

from collections.abc import Mapping
from typing import Any

from jobyard.alerts.channels.apprise import Apprise
from jobyard.alerts.channels.mail import Email
from jobyard.alerts.channels.syslog import Syslog
from jobyard.alerts.channels.webhook import Webhook
from jobyard.hooks import hookimpl
from jobyard.model.channel import TeamChannel

KINDS: dict[str, type[Email | Webhook | Apprise | Syslog]] = {
    "email": Email,
    "webhook": Webhook,
    "apprise": Apprise,
    "syslog": Syslog,
}
UNKNOWN_HOST = "secret.invalid"


@hookimpl(trylast=True)
def jobyard_channel(kind: str, options: Mapping[str, Any]) -> TeamChannel | None:
    return KINDS[kind].parse(options) if kind in KINDS else None


def placeholder(kind: str, key: str) -> str:
    """A value to check a notifier with, in place of a secret's."""
    url, mailbox = f"{'json' if kind == 'apprise' else 'https'}://{UNKNOWN_HOST}", f"someone@{UNKNOWN_HOST}"
    suited = {"url": url, "from": mailbox, "to": mailbox, "tls": "true", "facility": "user"}
    return suited.get(key, UNKNOWN_HOST)
