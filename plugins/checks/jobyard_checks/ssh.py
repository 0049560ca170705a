"""Runs commands on another machine with the system's `ssh` program."""

import os
import re
import subprocess
from pathlib import Path

from pydantic import Field, field_validator

from jobyard_checks.issues import CheckError, CheckSettings
from jobyard_sdk.units import Duration

SSH_FAILED = 10
SSH_HOST_KEY = 11
SSH_LOGIN = 12

_DESTINATION = re.compile(r"(\w[\w.-]*@)?[\w:][\w.:-]*", re.ASCII)


class SshSettings(CheckSettings):
    ssh: str | None = Field(None, description="Look at another machine: user@host")
    port: int | None = Field(None, ge=1, le=65535, description="With ssh: its port")
    key_file: str | None = Field(None, description="With ssh: a private key that has no passphrase")
    known_hosts: str | None = Field(None, description="With ssh: the file that holds the machine's host key")
    answer_within: Duration = Field(Duration("20s"), description="How long a mount or ssh may take to answer")

    @field_validator("ssh")
    @classmethod
    def _check_destination(cls, text: str | None) -> str | None:
        if text is not None and (not _DESTINATION.fullmatch(text.strip()) or text.count(":") == 1):
            raise ValueError('write "user@host" or "host"; a port goes in the setting "port"')
        return text and text.strip()

    @field_validator("key_file", "known_hosts")
    @classmethod
    def _check_path(cls, text: str | None) -> str | None:
        if text and re.search(r'["$%\x00-\x1f]', text):
            raise ValueError('ssh gives a meaning to ", $, % and control characters; use a path without them')
        return text


class SshTimeoutError(CheckError):
    def __init__(self, settings: SshSettings, output: bytes | None) -> None:
        super().__init__(f"{settings.ssh} did not answer within {settings.answer_within}", SSH_FAILED)
        self.output = (output or b"").decode(errors="replace")


def run_remotely(settings: SshSettings, script: str, *, stdin: str = "") -> str:
    """`script` must be a one-line constant with no single quote. Pass data in `stdin`."""
    try:
        done = subprocess.run(
            ["ssh", *_options(settings), "--", str(settings.ssh), f"env LC_ALL=C sh -c '{script}'"],
            input=stdin.encode(),
            capture_output=True,
            timeout=settings.answer_within.seconds,
        )
    except FileNotFoundError:
        raise CheckError("the ssh program is not on PATH; install the OpenSSH client", SSH_FAILED) from None
    except subprocess.TimeoutExpired as error:
        raise SshTimeoutError(settings, error.stdout) from None
    if done.returncode:
        raise _explain(settings, done.stderr.decode(errors="replace").strip() or f"exit {done.returncode}")
    return done.stdout.decode(errors="replace")


def _options(settings: SshSettings) -> list[str]:
    options = ["BatchMode=yes", "StrictHostKeyChecking=yes", "UpdateHostKeys=no", "RequestTTY=no"]
    options += ["ClearAllForwardings=yes", "ForwardAgent=no"]
    if settings.port:
        options.append(f"Port={settings.port}")
    if settings.key_file:
        options += [f"IdentityFile={_quoted(settings.key_file)}", "IdentitiesOnly=yes"]
    if settings.known_hosts:
        options.append(f"UserKnownHostsFile={_quoted(settings.known_hosts)}")
    return [f"-o{option}" for option in options]


def _quoted(path: str) -> str:
    return '"' + Path(os.path.expanduser(path)).absolute().as_posix().replace("\\", "\\\\") + '"'


def _explain(settings: SshSettings, stderr: str) -> CheckError:
    if "Host key verification failed" in stderr:
        return CheckError(
            f"the host key of {settings.ssh} is unknown or has changed; verify it and add it to known_hosts",
            SSH_HOST_KEY,
        )
    tail = " ".join(stderr.splitlines()[-3:])[-500:]
    if "Permission denied (" in stderr:
        return CheckError(f"{tail} Check the user and key_file.", SSH_LOGIN)
    return CheckError(f"ssh {settings.ssh}: {tail}", SSH_FAILED)
