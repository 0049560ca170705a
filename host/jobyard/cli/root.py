"""The table of commands. A command's module is only imported when it is called, which keeps the start quick."""

from importlib import import_module
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

from jobyard.cli.options import HomeOption, TokenOption, UrlOption
from jobyard.cli.output import say


class CommandEntry(NamedTuple):
    target: str  # "module:attribute" under jobyard.cli: a command's function, or a typer.Typer
    summary: str


SECTIONS = {
    "Look": {
        "status": CommandEntry("commands.status:status", "What needs attention, then every job and host."),
        "runs": CommandEntry("commands.history:runs", "The latest runs, and how they ended."),
        "logs": CommandEntry("commands.logs:logs", "The log of a run, or of a job's latest."),
        "stats": CommandEntry("commands.history:stats", "Success rates, durations and memory."),
        "plugins": CommandEntry("commands.plugins:plugins", "The plugins and their versions."),
        "releases": CommandEntry("commands.plugins:releases", "The releases of a plugin."),
        "hosts": CommandEntry("commands.cluster:hosts", "The hosts, and what each enforces."),
        "console": CommandEntry("commands.cluster:console", "A link that signs you in to the web console."),
    },
    "Operate": {
        "upload": CommandEntry("commands.upload:upload", "Make a folder, zip, rar or .py file live."),
        "run": CommandEntry("commands.run_and_cancel:run", "Run a job now."),
        "cancel": CommandEntry("commands.run_and_cancel:cancel", "Cancel a run."),
        "start": CommandEntry("commands.plugins:start", "Schedule jobs from now on."),
        "stop": CommandEntry("commands.plugins:stop", "Schedule no more runs of jobs."),
        "restart": CommandEntry("commands.plugins:restart", "Give plugins fresh workers."),
        "unload": CommandEntry("commands.plugins:unload", "Stop plugins, and end their processes."),
        "rollback": CommandEntry("commands.plugins:rollback", "Go back to an earlier release."),
        "remove": CommandEntry("commands.plugins:remove", "Remove plugins, but keep their history and data."),
        "pause": CommandEntry("commands.cluster:pause", "Hold all scheduling."),
        "resume": CommandEntry("commands.cluster:resume", "End the pause."),
        "job": CommandEntry("commands.jobs:app", "Add, change, show and delete jobs."),
    },
    "Write plugins and schedules": {
        "new": CommandEntry("dev.new:command", "Begin a plugin, with a job and a test."),
        "dev": CommandEntry("dev.dev:command", "Run a plugin here, and reload it on each save."),
        "check": CommandEntry("dev.check:command", "Check a plugin or a jobyard.toml."),
        "pack": CommandEntry("dev.pack:command", "Zip a plugin's folder."),
        "next": CommandEntry("dev.next_times:command", "A schedule in words, and its next times."),
        "import": CommandEntry(
            "importers.import_command:command", "Turn a crontab or a task list into TOML."
        ),
    },
    "Teams": {
        "user": CommandEntry("commands.users:app", "People and their roles."),
        "group": CommandEntry("commands.groups:app", "Teams."),
        "token": CommandEntry("commands.tokens:app", "API tokens."),
        "secret": CommandEntry("commands.secrets:app", "Credentials for jobs and notifiers."),
        "notifier": CommandEntry("commands.notifiers:app", "Where alerts go."),
        "audit": CommandEntry("commands.history:audit", "Who did what, and when."),
    },
    "Keep a host": {
        "serve": CommandEntry("admin.serve:serve", "Run the host."),
        "service": CommandEntry("admin.service:app", "Have the system keep the host running."),
        "backup": CommandEntry("admin.backup:command", "Save a host to one file."),
        "restore": CommandEntry("admin.restore:command", "Fill an empty home from a backup."),
        "copy-database": CommandEntry("admin.copy_database:command", "Move from SQLite to PostgreSQL."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


def _pass_on(home: HomeOption = None, url: UrlOption = None, token: TokenOption = None) -> None:
    pass


def load(name: str) -> Any:
    module, _, attribute = COMMANDS[name].target.partition(":")
    found = getattr(import_module(f"jobyard.cli.{module}"), attribute)
    holder = typer.Typer(rich_markup_mode=None)
    if isinstance(found, typer.Typer):
        holder.add_typer(found, name=name, no_args_is_help=True, callback=_pass_on)
    else:
        holder.command(name)(found)
    return typer.main.get_group(holder).commands[name]


class _LazyGroup(TyperGroup):
    """Lists and completes names from the table alone."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.commands = {name: TyperCommand(name, short_help=e.summary) for name, e in COMMANDS.items()}

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            return args[0], load(args[0]), args[1:]
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), entry.summary) for name, entry in section.items()])


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"jobyard {version('jobyard')}")
        raise typer.Exit


app = typer.Typer(
    cls=_LazyGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.callback()
def _jobyard(
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A job server that never needs a restart. To try it: jobyard serve --demo"""
