"""Converts a crontab to `shell.command` jobs that behave as they did under cron."""

import re
from pathlib import PurePosixPath
from typing import Any

from jobyard.cli.importers.builder import ImportBuilder
from jobyard.cli.importers.credentials import hide_in_command, holds_credential, is_secret, is_secret_name
from jobyard.model.errors import Refused
from jobyard.model.job_spec import Keys
from jobyard.schedules import find_zone, parse_timetable

_CRON_DEFAULTS = {"SHELL": "/bin/sh", "PATH": "/usr/bin:/bin"}
_MAX_VARIABLES = 200
_MAX_LINE = 10_000
_SETTING = re.compile(r"""(?:"([^"=]+)"|'([^'=]+)'|([^\s=]+))\s*=\s*(.*)""")
_ENTRY = re.compile(r"-?(@[A-Za-z]+|[\d*~][\w*~,/-]*(?:\s+[\w*~,/#?-]+){4})\s+(\S.*)")
_USER = re.compile(r"([A-Za-z_][\w.-]*\$?)\s+(\S.*)")
_COLUMNS = re.compile(r"(?i)#\s*(?:m\s+h\s+dom\s+mon\s+dow|(?:\*\s+){4}\*)\s+(user)?")
_KNOWN_USERS = {"root", "www-data", "nobody"}
_PREPARATION = {"cd", "test", "[", "[[", ".", "source", "command", "sleep", "export", "umask", "if"}
_LAUNCHER = re.compile(
    r"(?:ba|da|z)?sh|python[\d.]*|perl|php[\d.]*|ruby|node|java|nice|ionice|nohup|env|exec|sudo|flock"
    r"|timeout|chronic|then"
)
_TAKES_A_PATH = {"run-parts", "find", "rm", "cp", "mv", "cat", "touch", "rsync", "tar", "echo", "logrotate"}
_UNSUPPORTED = {
    "MAILTO": "jobyard keeps each run's output in its log and mails none; add an email notifier for {value} "
    "to hear of failures",
    "MAILFROM": "set from = {value} in an email notifier",
    "RANDOM_DELAY": "jobs start on time, with no random delay",
}


def read_crontab(text: str, builder: ImportBuilder, *, system: bool | None) -> None:
    lines = [_trim(line) for line in text.split("\n")]
    reader = _CrontabReader(builder, _has_user_column(lines, builder) if system is None else system)
    comment, problems = "", []
    for number, line in enumerate(lines, start=1):
        try:
            if line and not line.startswith("#"):
                reader.read(line, comment)
        except Refused as error:
            # The line itself is not shown: it may hold a password.
            problems.append(f"line {number} is left out: {error}")
            builder.note(problems[-1])
        comment = line if line.startswith("#") else comment if not line else ""
    if not reader.jobs:
        raise Refused(
            (f"it holds no job ({problems[0]})" if problems else "it holds no job")
            + "; import reads a crontab, an <appSchedule> task list or a <scheduledTasks> section"
        )


def _trim(line: str) -> str:
    """Drops the space around a line, except one that a backslash escapes."""
    trimmed = line.strip()
    return line.lstrip()[: len(trimmed) + 1] if trimmed.endswith("\\") else trimmed


def _has_user_column(lines: list[str], builder: ImportBuilder) -> bool:
    columns = [_USER.fullmatch(entry[2]) for line in lines if (entry := _ENTRY.fullmatch(line))]
    users = {found[1] for found in columns if found}
    if users & _KNOWN_USERS or any((found := _COLUMNS.match(line)) and found[1] for line in lines):
        return True
    programs = _PREPARATION | _TAKES_A_PATH
    if (
        all(found and found[2].startswith(("/", "cd ", "test ", "[ ")) for found in columns)
        and users
        and not any(user in programs or _LAUNCHER.fullmatch(user) for user in users)
    ):
        builder.note(
            f'"{min(users)}" is read as a program; if it is a user, as in /etc/cron.d, import with --system'
        )
    return False


def _split_input(text: str) -> tuple[str, str]:
    """The command and its standard input: the first bare % splits them; later ones are newlines."""
    parts = [""]
    for piece in re.findall(r"\\.?|%|[^\\%]+", text):
        if piece == "%":
            parts.append("")
        else:
            parts[-1] += "%" if piece == "\\%" else piece
    stdin = "\n".join(parts[1:])
    return parts[0], stdin if not stdin or stdin.endswith("\n") else stdin + "\n"


def _program(command: str) -> str:
    """The name of the command's main program."""
    for step in re.split(r"[;&|(){}]+", re.sub(r"\$\{\w+\}|\d?>+&?\s*\S+", "", command)):
        words = [word.strip("'\"") for word in step.split()]
        if words and words[0] not in _PREPARATION:
            for word in words:
                path = PurePosixPath(word)
                if not (_LAUNCHER.fullmatch(path.name) or re.search(r"^[-\d]|=|\.lock$|^$", word)):
                    return path.stem
    return "job"


def _description(comment: str) -> str:
    """The comment above an entry, unless it is the column heading, an old entry or about a password."""
    text = " ".join(comment.lstrip("#").split())[:_MAX_LINE]
    unfit = _COLUMNS.match(comment) or _ENTRY.match(text) or _SETTING.match(text) or holds_credential(text)
    return "" if unfit or any(map(is_secret_name, text.split())) or not re.search(r"\w", text) else text


class _CrontabReader:
    """Variables apply to the entries below them, so lines are read in order."""

    def __init__(self, builder: ImportBuilder, system: bool) -> None:
        self.jobs = 0
        self._builder = builder
        self._system = system
        self._variables: dict[str, Any] = dict(_CRON_DEFAULTS)

    def read(self, line: str, comment: str) -> None:
        if len(line) > _MAX_LINE:
            raise Refused(f"it is longer than {_MAX_LINE:,} characters; move the command into a script")
        if entry := _ENTRY.fullmatch(line):
            self._add(" ".join(entry[1].lower().split()), entry[2], comment)
        elif setting := _SETTING.fullmatch(line):
            self._set(setting[1] or setting[2] or setting[3], setting[4].strip())
        else:
            raise Refused("it is neither NAME=value nor five time fields and a command")

    def _set(self, name: str, value: str) -> None:
        if len(self._variables) >= _MAX_VARIABLES and name not in self._variables:
            raise Refused(f"more than {_MAX_VARIABLES} variables are set")
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        if is_secret(name, value):
            self._variables[name] = self._builder.secret(name, f"the value of {name}")
            return
        self._variables[name] = value
        if name in _UNSUPPORTED and value:
            self._builder.note(f"{name} has no effect: " + _UNSUPPORTED[name].format(value=f'"{value}"'))
        elif name == "CRON_TZ" and value:
            self._builder.note(
                f"CRON_TZ={value} sets timezone on the jobs below it. The cron of Debian and Ubuntu "
                "ignores CRON_TZ: if that ran them, remove timezone to keep their times"
            )
        elif name != name.upper() and name.upper() in {*_CRON_DEFAULTS, *_UNSUPPORTED, "CRON_TZ", "HOME"}:
            self._builder.note(
                f"{name} stays an ordinary variable, as in cron, which heeds only {name.upper()}"
            )

    def _add(self, schedule: str, rest: str, comment: str) -> None:
        user = None
        if self._system:
            if not (found := _USER.fullmatch(rest)):
                raise Refused("a system crontab needs a user and then a command after the time fields")
            user, rest = found[1], found[2]
        if re.match(r"[*?](?:\s|/\d|$)", rest):
            raise Refused("it has more than five time fields")
        command, stdin = _split_input(re.sub(r"^(?:-[nqs]\s+)+", "", rest))
        if not command.strip():
            raise Refused("it has no command before the %")
        name = self._builder.job_names.take(_program(hide_in_command(command, lambda _: "secret")))
        self._note_differences(name, rest, user)
        env = self._variables | ({"LOGNAME": user} if user else {})
        keys = {"description": _description(comment)} | self._timing(name, schedule)
        keys |= {"missed": "skip", "overlap": "allow", "settings": self._settings(name, command, stdin, env)}
        self._builder.add_job(name, "shell.command", keys | {"env": env})
        self.jobs += 1

    def _settings(self, name: str, command: str, stdin: str, env: dict[str, Any]) -> dict[str, Any]:
        def variable_for(number: int) -> str:
            variable = f"COMMAND_SECRET_{number}"
            source = f"the credential that ${variable} stands for in its command"
            env[variable] = self._builder.secret(f"{name}_password", source, name)
            return variable

        settings: dict[str, Any] = {
            "command": hide_in_command(command, variable_for),
            "shell": env["SHELL"] or _CRON_DEFAULTS["SHELL"],
            "cwd": env.get("HOME") or "~",
        }
        if holds_credential(stdin):
            settings["stdin"] = self._builder.secret(f"{name}_input", "its input, with a credential,", name)
        elif stdin:
            settings["stdin"] = stdin
        return settings

    def _timing(self, name: str, schedule: str) -> Keys:
        if schedule == "@reboot":
            fix = f"call `jobyard run {name}` from a boot script"
            self._builder.note(f"@reboot is not a schedule, so it runs on demand only; {fix}", name)
            return {}
        if "~" in schedule:
            written, schedule = schedule, _without_random(schedule)
            self._builder.note(f'"{written}" leaves the time to chance; it now takes the earliest', name)
        try:
            zone = find_zone(self._variables["CRON_TZ"]).key if self._variables.get("CRON_TZ") else None
            parse_timetable(schedule, zone or "UTC")
        except Refused as error:
            cause = str(error).removeprefix("schedule: ")
            self._builder.note(f'it runs on demand only, because "{schedule}" is left out: {cause}', name)
            return {}
        return {"schedule": schedule, "timezone": zone}

    def _note_differences(self, name: str, command: str, user: str | None) -> None:
        if user:
            note = f"cron ran it as {user}, in that user's home; jobyard runs it as the host's own account"
            self._builder.note(note, name)
        elif re.search(r"\$\{?LOGNAME\b", command):
            self._builder.note("cron set LOGNAME and jobyard does not; add it to env", name)
        if re.match(r"-[nqs]\s", command):
            self._builder.note(
                "cron's own options (-n, -q, -s) are left out; see overlap and notifiers", name
            )
        if "\\\\" in command:
            note = "\\\\ is kept as written; Debian's cron makes it one backslash, so halve it if that ran it"
            self._builder.note(note, name)


def _without_random(schedule: str) -> str:
    """Turns each `low~high` into its lowest value, or into a plain range where it has a step."""
    fields = []
    for field, (low, high) in zip(
        schedule.split(), [(0, 59), (0, 23), (1, 31), (1, 12), (0, 6)], strict=True
    ):
        terms = []
        for term in field.split(","):
            if found := re.fullmatch(r"(\w*)~(\w*)(/\d+)?", term):
                term = f"{found[1] or low}" + (f"-{found[2] or high}{found[3]}" if found[3] else "")
            terms.append(term)
        fields.append(",".join(terms))
    return " ".join(fields)
