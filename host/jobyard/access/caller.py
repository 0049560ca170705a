"""Who is asking, and the checks that every operation makes of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from jobyard.model.accounts import Role
from jobyard.model.errors import Forbidden, NotFound, Refused
from jobyard.model.names import DEFAULT_GROUP


@dataclass(frozen=True)
class Caller:
    name: str
    admin: bool = False
    roles: Mapping[str, Role] = field(default_factory=dict)
    token_id: str | None = None
    # The API token that they used, directly or by a link. Their links and sessions end with it.
    api_token_digest: str | None = field(default=None, repr=False)

    @property
    def groups(self) -> frozenset[str] | None:
        """The groups that they may see, or None for all."""
        return None if self.admin else frozenset(self.roles)

    @property
    def maintains_anything(self) -> bool:
        return self.admin or Role.MAINTAINER in self.roles.values()

    def may(self, role: Role, group: str | None) -> bool:
        """What belongs to no group is for admins."""
        return self.admin or (group is not None and group in self.roles and self.roles[group].includes(role))

    def sees(self, group: str | None) -> bool:
        return self.may(Role.VIEWER, group)

    def require(self, role: Role, group: str) -> None:
        if not self.sees(group):
            raise no_such_group(group)
        if not self.may(role, group):
            raise Forbidden(
                f"this takes the {role} role in group {group}, and {self.name} has {self.roles[group]}; "
                "ask an admin"
            )

    def require_admin(self, to: str) -> None:
        if not self.admin:
            raise Forbidden(f"only an admin may {to}; ask one")

    def home_group(self) -> str:
        """The group to use when none is named."""
        if self.admin:
            return DEFAULT_GROUP
        maintained = sorted(group for group in self.roles if self.may(Role.MAINTAINER, group))
        if not maintained:
            raise Forbidden(
                f"this takes the maintainer role in a group, and {self.name} has none; ask an admin"
            )
        if len(maintained) > 1:
            raise Refused(f"say which group it belongs to: {', '.join(maintained)}", path=("group",))
        return maintained[0]


def no_such_group(name: str) -> NotFound:
    return NotFound(f'there is no group "{name}" that you can see; list them with: jobyard group list')


def system_caller(source: str) -> Caller:
    """The host itself, acting for whoever can write to its home."""
    return Caller(f"({source})", admin=True)
