"""The table of commands. A command's module is only imported when it is called, which keeps the start quick."""

from importlib import import_module
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

from jobyard.cli.options import HomeOption, TokenOption, UrlOption
from jobyard.cli.output import say


class Entry(NamedTuple):
    target: str  # "module:attribute" under jobyard.cli: a command's function, or a typer.Typer
    summary: str


SECTIONS = {
    "Look": {
        "status": Entry("status:status", "What needs attention, then every job and host."),
        "runs": Entry("history:runs", "The latest runs, and how they ended."),
        "logs": Entry("logs:logs", "The log of a run, or of a job's latest."),
        "stats": Entry("history:stats", "Success rates, durations and memory."),
        "plugins": Entry("plugins:plugins", "The plugins and their versions."),
        "releases": Entry("plugins:releases", "The releases of a plugin."),
        "hosts": Entry("cluster:hosts", "The hosts, and what each enforces."),
        "console": Entry("cluster:console", "A link that signs you in to the web console."),
    },
    "Operate": {
        "upload": Entry("upload:upload", "Make a folder, zip, rar or .py file live."),
        "run": Entry("running:run", "Run a job now."),
        "cancel": Entry("running:cancel", "Cancel a run."),
        "start": Entry("plugins:start", "Schedule jobs from now on."),
        "stop": Entry("plugins:stop", "Schedule no more runs of jobs."),
        "restart": Entry("plugins:restart", "Give plugins fresh workers."),
        "unload": Entry("plugins:unload", "Stop plugins, and end their processes."),
        "rollback": Entry("plugins:rollback", "Go back to an earlier release."),
        "remove": Entry("plugins:remove", "Remove plugins, but keep their history and data."),
        "pause": Entry("cluster:pause", "Hold all scheduling."),
        "resume": Entry("cluster:resume", "End the pause."),
        "job": Entry("jobs:app", "Add, change, show and delete jobs."),
    },
    "Write plugins and schedules": {
        "new": Entry("kit.new:command", "Begin a plugin, with a job and a test."),
        "dev": Entry("kit.dev:command", "Run a plugin here, and reload it on each save."),
        "check": Entry("kit.check:command", "Check a plugin or a jobyard.toml."),
        "pack": Entry("kit.pack:command", "Zip a plugin's folder."),
        "next": Entry("kit.next_times:command", "A schedule in words, and its next times."),
        "import": Entry("kit.importing:command", "Turn a crontab or a task list into TOML."),
    },
    "Teams": {
        "user": Entry("users:app", "People and their roles."),
        "group": Entry("groups:app", "Teams."),
        "token": Entry("tokens:app", "API tokens."),
        "secret": Entry("secrets:app", "Credentials for jobs and notifiers."),
        "notifier": Entry("notifiers:app", "Where alerts go."),
        "audit": Entry("history:audit", "Who did what, and when."),
    },
    "Keep a host": {
        "serve": Entry("serve:serve", "Run the host."),
        "service": Entry("upkeep.service:app", "Have the system keep the host running."),
        "backup": Entry("upkeep.backup:command", "Save a host to one file."),
        "restore": Entry("upkeep.restore:command", "Fill an empty home from a backup."),
        "copy-database": Entry("upkeep.copy_database:command", "Move from SQLite to PostgreSQL."),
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
