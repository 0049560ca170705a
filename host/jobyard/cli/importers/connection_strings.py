"""Converts a SQL Server connection string to a SQLAlchemy URL without the password."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from jobyard.model.errors import Refused

_PAIR = re.compile(r"""([^=;]*)(?:=\s*("(?:""|[^"])*"|'(?:''|[^'])*'|\{(?:\}\}|[^}])*\}|[^;]*))?\s*;?""")
_SERVER = re.compile(r"(?:tcp:)?\s*([\w.-]+|\(local\)|\[[0-9a-f:]+\])(\\[\w$-]+)?(?:\s*,\s*(\d{1,5}))?")
_SPELLINGS = {
    spelling: key
    for key, spellings in {
        "server": "server datasource address addr networkaddress",
        "database": "database initialcatalog",
        "user": "userid uid user",
        "password": "password pwd",
        "windows": "integratedsecurity trusted_connection",
    }.items()
    for spelling in spellings.split()
}
# Only these are named in a note: what looks like another key may be the rest of a password.
_OPTIONS = re.compile(
    r"encrypt|trustservercertificate|(?:connect|connection|command)?timeout|applicationname|applicationintent"
    r"|multipleactiveresultsets|multisubnetfailover|failoverpartner|persistsecurityinfo|pooling"
    r"|(?:max|min)poolsize|authentication|provider|driver|port"
)


@dataclass(frozen=True)
class Connection:
    url: str
    has_password: bool
    windows_login: bool
    left_out: list[str]


def parse_connection(text: str) -> Connection:
    parts, left_out = {}, []
    for written, value in _PAIR.findall(text):
        key, value = "".join(written.lower().split()), value.strip()
        if len(value) > 1 and value[0] + value[-1] in ('""', "''", "{}"):
            value = value[1:-1].replace(value[-1] * 2, value[-1])
        if key in _SPELLINGS:
            parts[_SPELLINGS[key]] = value
        elif key:
            left_out.append(key if _OPTIONS.fullmatch(key) else "an unknown option")
    if not (server := _SERVER.fullmatch(parts.get("server", "").lower())):
        raise Refused("its connection string names no server that TCP can reach")
    host = "localhost" if server[1] in (".", "(local)") else server[1]
    # A port makes the instance name unnecessary.
    host += f":{server[3]}" if server[3] else server[2] or ""
    user = quote(parts["user"], safe="") + "@" if parts.get("user") else ""
    return Connection(
        url=f"mssql+pymssql://{user}{host}/{quote(parts.get('database', ''), safe='')}",
        has_password=bool(parts.get("password")),
        windows_login=parts.get("windows", "").lower() in ("true", "yes", "sspi"),
        left_out=list(dict.fromkeys(left_out)),
    )
