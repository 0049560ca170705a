"""Translates the operator's index, proxy and CA settings for uv, which does not read pip's.

They are passed as variables: a URL may hold a password, and anybody can read a command line.
"""

import configparser
import os
import ssl
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from jobyard.model.errors import Refused
from jobyard.model.toml_files import decode_text

_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_UV_INDEX_KEYS = {"index", "index-url", "extra-index-url", "no-index"}
_PIP_TO_UV = {
    "proxy": ("HTTP_PROXY", "HTTPS_PROXY"),
    "client-cert": ("SSL_CLIENT_CERT",),
    "trusted-host": ("UV_INSECURE_HOST",),
}


@dataclass(frozen=True)
class IndexSettings:
    environment: dict[str, str]
    no_index: bool


def index_settings(environment: Mapping[str, str], work: Path) -> IndexSettings:
    """Where both tools have a setting, uv's wins."""
    pip = _pip_settings(environment)
    follow_pip = not _uv_has_index(environment)
    translated = _index_variables(pip) if follow_pip else {}
    for key, variables in _PIP_TO_UV.items():
        if pip.get(key):
            unset = [name for name in variables if name.lower() not in environment]
            translated |= dict.fromkeys(unset, " ".join(pip[key].split()))
    if links := _existing(pip.get("find-links", "")):
        translated["UV_FIND_LINKS"] = ",".join(links)
    no_index = follow_pip and pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return IndexSettings(translated | dict(environment) | _certificates(pip, environment, work), no_index)


def _index_variables(pip: dict[str, str]) -> dict[str, str]:
    variables = {"UV_DEFAULT_INDEX": pip["index-url"]} if pip.get("index-url") else {}
    if extras := _existing(pip.get("extra-index-url", "")):
        # pip looks in every index; uv would stop at the first that has any version.
        variables |= {"UV_INDEX": " ".join(extras), "UV_INDEX_STRATEGY": "unsafe-best-match"}
    return variables


def _existing(locations: str) -> list[str]:
    """pip skips a missing folder, where uv would fail."""
    urls = [
        text if "://" in text else Path(text).expanduser().absolute().as_uri() for text in locations.split()
    ]
    return [u for u in urls if not u.startswith("file:") or os.path.exists(url2pathname(urlsplit(u).path))]


def _certificates(pip: dict[str, str], environment: Mapping[str, str], work: Path) -> dict[str, str]:
    """uv takes one bundle, so all that the operator has named are joined."""
    named = [pip.get("cert"), *map(environment.get, _CA_VARIABLES)]
    bundles = [Path(name) for name in dict.fromkeys(named) if name and os.path.isfile(name)]
    if not bundles:
        system_has_some = ssl.get_default_verify_paths().cafile
        return {"UV_SYSTEM_CERTS": environment.get("UV_SYSTEM_CERTS", "true")} if system_has_some else {}
    joined = work / "certificates.pem"
    joined.write_bytes(b"\n".join(bundle.read_bytes() for bundle in bundles))
    return {"SSL_CERT_FILE": str(joined)}


def _config_folders(environment: Mapping[str, str]) -> tuple[list[Path], list[Path]]:
    """The system's and the user's, each from lowest to highest priority."""
    if sys.platform == "win32":
        app_data = environment.get("APPDATA") or os.path.expanduser("~")
        return [Path(environment.get("PROGRAMDATA", "C:/ProgramData"))], [Path(app_data)]
    system = [Path(name) for name in (environment.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
    user = [Path(environment.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))]
    if sys.platform == "darwin":
        system.append(Path("/Library/Application Support"))
        user.append(Path(os.path.expanduser("~/Library/Application Support")))
    return system, user


def _read(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except OSError:
        return ""


def _uv_has_index(environment: Mapping[str, str]) -> bool:
    if any(map(environment.get, _UV_INDEX_VARIABLES)):
        return True
    system, user = _config_folders(environment)
    folders = [] if environment.get("UV_NO_CONFIG") else [Path("/etc"), *system, *user]
    files = [folder / "uv/uv.toml" for folder in folders]
    for file in [Path(environment["UV_CONFIG_FILE"])] if environment.get("UV_CONFIG_FILE") else files:
        try:
            table = tomllib.loads(_read(file))
        except tomllib.TOMLDecodeError:
            return True  # uv will say what is wrong with it
        if _UV_INDEX_KEYS & {*table, *table.get("pip", ())}:
            return True
    return False


def _pip_files(environment: Mapping[str, str]) -> list[Path]:
    chosen = environment.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return []
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    system, user = _config_folders(environment)
    files = [*(folder / "pip" / name for folder in system), Path("/etc", name)]
    if not os.path.exists(chosen):
        files += [Path(os.path.expanduser("~/.pip"), name), *(folder / "pip" / name for folder in user)]
    return [*files, Path(sys.prefix, name), *([Path(chosen)] if chosen else [])]


def _pip_settings(environment: Mapping[str, str]) -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for file in _pip_files(environment):
        try:
            parser.read_string(_read(file))
        except configparser.Error:
            raise Refused(f"the host's {file} cannot be read; ask its operator to correct it") from None
    pairs = [
        pair for name in filter(parser.has_section, ("global", "install")) for pair in parser.items(name)
    ]
    pairs += [(name[4:], value) for name, value in environment.items() if name.startswith("PIP_") and value]
    return {key.lower().replace("_", "-"): value.strip() for key, value in pairs}
