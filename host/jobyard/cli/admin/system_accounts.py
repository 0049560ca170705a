"""Unix accounts. Windows has none."""

import sys

if sys.platform == "win32":

    def user_id() -> int:
        return -1

    def account_name(account: str | int) -> str | None:
        return None

else:
    import os
    import pwd

    def user_id() -> int:
        return os.geteuid()

    def account_name(account: str | int) -> str | None:
        try:
            return (pwd.getpwnam(account) if isinstance(account, str) else pwd.getpwuid(account)).pw_name
        except KeyError:
            return None
