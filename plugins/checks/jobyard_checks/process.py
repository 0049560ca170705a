"""checks.process: a process is running, or has not been running for too long."""

import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil
from pydantic import Field

from jobyard_checks.issues import CheckError, Issue, require_order, to_result, too_long
from jobyard_checks.ssh import SSH_FAILED, SshSettings, run_remotely
from jobyard_sdk import BaseJob, Context, Result
from jobyard_sdk.units import Duration

# Two listings, since both a name and a command line may hold spaces.
_PS_SCRIPT = "ps -A -o pid= -o etime= -o stat= -o comm= && echo ARGS && ps -A -ww -o pid= -o args="
_PS_LINE = re.compile(r"^ *(\d+) +(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+) +(\S+) +(.+)$", re.MULTILINE)
_MAX_LINUX_NAME = 15


NOT_RUNNING = 1
TOO_LONG = 2


@dataclass(frozen=True)
class ProcessInfo:
    pid: int
    name: str
    arguments: list[str]
    seconds: float


class ProcessSettings(SshSettings):
    name: str = Field(min_length=1, description='The name of the program: "nginx"')
    command_line: str | None = Field(None, description="Count only processes whose command line holds this")
    warning: Duration | None = Field(None, description="Warn when one has been running for longer")
    critical: Duration | None = Field(None, description="Fail when one has been running for longer")
    must_run: bool | None = Field(
        None, description="Fail when none is running. Default: yes, unless warning or critical is set"
    )

    def model_post_init(self, _: object) -> None:
        require_order(self.warning, self.critical)


class ProcessCheck(BaseJob):
    Settings = ProcessSettings

    def run(self, ctx: Context) -> Result:
        settings: ProcessSettings = ctx.settings
        try:
            running = parse_ps(run_remotely(settings, _PS_SCRIPT)) if settings.ssh else _local_processes()
            return _evaluate([process for process in running if _matches(process, settings)], settings)
        except CheckError as error:
            return error.result


def _evaluate(found: list[ProcessInfo], settings: ProcessSettings) -> Result:
    # Messages leave out command lines, which may hold passwords.
    name = settings.name + (f" on {settings.ssh}" if settings.ssh else "")
    if not found:
        unlimited = not (settings.warning or settings.critical)
        must_run = unlimited if settings.must_run is None else settings.must_run
        message = f"{name} is not running"
        issues = [Issue(message, NOT_RUNNING)] if must_run else []
        return to_result(issues, message, value=0, metrics={"processes": 0})
    oldest = max(found, key=lambda process: process.seconds)
    message = f"{name} (pid {oldest.pid}) has been running for {Duration.about(oldest.seconds)}"
    return to_result(
        too_long(oldest.seconds, settings.warning, settings.critical, message, TOO_LONG),
        message + (f", the longest of {len(found)}" if len(found) > 1 else ""),
        value=len(found),
        metrics={"processes": len(found), "longest_seconds": round(oldest.seconds, 1)},
    )


def _matches(process: ProcessInfo, settings: ProcessSettings) -> bool:
    wanted = _base_name(settings.name.strip())
    names = {_base_name(name) for name in [process.name, *process.arguments[:1]]}
    # Linux truncates the name. A script's full name is still among its interpreter's arguments.
    if len(process.name) >= _MAX_LINUX_NAME and wanted.startswith(process.name.casefold()):
        names.update(map(_base_name, process.arguments[:3]))
    return wanted in names and (settings.command_line or "") in " ".join(process.arguments)


def _base_name(program: str) -> str:
    return re.split(r"[/\\]", program)[-1].casefold().removesuffix(".exe")


def _local_processes() -> Iterator[ProcessInfo]:
    now = time.time()
    for pid in psutil.pids():
        try:
            info = psutil.Process(pid).as_dict(["name", "cmdline", "create_time", "status"])
        except psutil.NoSuchProcess:
            continue
        if pid != os.getpid() and info["status"] != psutil.STATUS_ZOMBIE:
            yield ProcessInfo(
                pid, info["name"] or "", info["cmdline"] or [], now - (info["create_time"] or now)
            )


def parse_ps(output: str) -> Iterator[ProcessInfo]:
    listing, _, command_lines = output.partition("\nARGS\n")
    arguments = dict(re.findall(r"^ *(\d+) +(.*)$", command_lines, re.MULTILINE))
    rows = _PS_LINE.findall(listing)
    if not rows:
        raise CheckError("the other machine's ps listed no process in a form that is known", SSH_FAILED)
    for pid, days, hours, minutes, seconds, status, name in rows:
        if not status.startswith("Z"):
            age = int(days or 0) * 86_400 + int(hours or 0) * 3600 + int(minutes) * 60 + int(seconds)
            yield ProcessInfo(int(pid), name.strip(), arguments.get(pid, "").split(" "), age)
