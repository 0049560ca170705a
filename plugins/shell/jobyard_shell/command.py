"""shell.command: runs a command."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import PureWindowsPath

from pydantic import BaseModel, Field, field_validator

from jobyard_sdk import BaseJob, Context, Result
from jobyard_shell import nagios
from jobyard_shell.output import Output

# The same exit codes as a shell's.
CANNOT_START = 126
NOT_FOUND = 127
SIGNALLED = 128


class CommandSettings(BaseModel, extra="forbid", hide_input_in_errors=True):
    command: str | list[str] = Field(description="A line for the shell, or a program and its arguments")
    shell: str | None = Field(None, description="What runs a line, with -c. Default: /bin/sh; cmd on Windows")
    cwd: str | None = Field(None, description="The folder to run in. Default: the job's data folder")
    stdin: str = Field("", description="Text for its standard input")
    nagios: bool = Field(False, description="Exit code 1 is a warning, and performance data become metrics")

    @field_validator("command")
    @classmethod
    def _check_command(cls, command: str | list[str]) -> str | list[str]:
        if not "".join(command).strip() or "\0" in "".join(command):
            raise ValueError("the command is empty or holds a NUL character")
        return command


class Command(BaseJob):
    Settings = CommandSettings

    def run(self, ctx: Context) -> Result:
        settings: CommandSettings = ctx.settings
        folder = ctx.data_dir / os.path.expanduser(settings.cwd or "")
        try:
            with Output() as output:
                exit_code = _execute(settings, str(folder), output.descriptor)
        except OSError as error:
            if error.filename == str(folder):
                return Result.critical(f"cannot run in {folder}: {error.strerror}", code=CANNOT_START)
            code = NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_START
            return Result.critical(f"cannot start {error.filename or 'it'}: {error.strerror}", code=code)
        if settings.nagios and exit_code >= 0:
            return nagios.interpret(exit_code, output.head)
        return _result(exit_code, output.tail)


def _execute(settings: CommandSettings, folder: str, output: int) -> int:
    arguments = _arguments(settings)
    with tempfile.TemporaryFile() as stdin:
        stdin.write(settings.stdin.encode())
        stdin.seek(0)
        # Leaving this block waits for the command, so a cancelled one has the whole of `grace` to end.
        with subprocess.Popen(
            arguments,
            shell=isinstance(arguments, str),
            cwd=folder,
            stdin=stdin,
            stdout=output,
            stderr=None if settings.nagios else output,
        ) as process:
            return process.wait()


def _arguments(settings: CommandSettings) -> str | list[str]:
    if isinstance(settings.command, list):
        return settings.command
    if sys.platform == "win32" and PureWindowsPath(settings.shell or "cmd").stem.lower() == "cmd":
        return settings.command  # cmd has its own rules for quotes, which `shell=True` follows
    return [settings.shell or "/bin/sh", "-c", settings.command.replace("\r\n", "\n")]


def _result(exit_code: int, output: str) -> Result:
    last_line = (output.strip().splitlines() or [""])[-1][-300:].strip()
    if exit_code == 0:
        return Result.ok(last_line)
    if exit_code < 0:
        ending, code = f"ended by signal {-exit_code} ({signal.strsignal(-exit_code)})", SIGNALLED - exit_code
    else:
        ending, code = f"exit code {exit_code}", exit_code
    return Result.critical(f"{ending}: {last_line}" if last_line else ending, detail=output, code=code)
