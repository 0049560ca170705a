"""Where a team's notifier may send."""

import ipaddress
import socket
from dataclasses import dataclass
from fnmatch import fnmatchcase

from jobyard.model.errors import Refused

# Cloud metadata services that are outside the link-local ranges.
_METADATA = {ipaddress.ip_address(address) for address in ("fd00:ec2::254", "100.100.100.200")}


def as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        # The older parser also takes the short, octal and hexadecimal forms that a resolver does.
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
    except (ValueError, OSError):
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = as_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def check_address(host: str) -> None:
    """Accepts any name; its addresses are checked when connecting."""
    if (address := as_address(host)) and (address.is_link_local or address in _METADATA):
        raise Refused(
            f"a team's notifier may not call {address}, which is a link-local or metadata address; "
            "use an ordinary host"
        )


@dataclass(frozen=True)
class NetworkPolicy:
    allowed: tuple[str, ...] | None = None

    def check_name(self, host: str) -> None:
        name = host.lower().strip("[]").removesuffix(".")
        check_address(name)
        if self.allowed is not None and not any(fnmatchcase(name, g.strip().lower()) for g in self.allowed):
            raise Refused(
                f"this group's notifiers may not call {name}; "
                "ask an admin to add it to the group's notify list in jobyard.toml"
            )
