"""How other packages extend the host. They are found by the `jobyard` entry point."""

from collections.abc import Mapping
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import pluggy

from jobyard.model.channel import Channel
from jobyard.model.hook_events import PluginEvent, RunEvent
from jobyard.model.schedule_protocol import Schedule

hookspec = pluggy.HookspecMarker("jobyard")
hookimpl = pluggy.HookimplMarker("jobyard")


class Hooks:
    @hookspec(firstresult=True)
    def jobyard_schedule(self, spec: str | Mapping[str, Any], zone: ZoneInfo) -> Schedule | None:
        """Reads one schedule, or returns None if it is of another kind. Raises `Refused` if it is wrong."""

    @hookspec(firstresult=True)
    def jobyard_channel(self, kind: str, options: Mapping[str, Any]) -> Channel | None:
        """Makes the channel of a notifier, or returns None if it is of another kind.

        It does no I/O, because it also checks notifiers. Raises `Refused` if an option is wrong.
        """

    @hookspec
    def jobyard_host_started(self, host: str) -> None:
        """The host is scheduling."""

    @hookspec
    def jobyard_host_stopped(self, host: str) -> None:
        """The host has stored its last result."""

    @hookspec
    def jobyard_plugin_loaded(self, event: PluginEvent) -> None:
        """This host can now run a release."""

    @hookspec
    def jobyard_plugin_unloaded(self, event: PluginEvent) -> None:
        """The last worker of a release has ended on this host."""

    @hookspec
    def jobyard_run_started(self, event: RunEvent) -> None:
        """A run has begun on this host."""

    @hookspec
    def jobyard_run_finished(self, event: RunEvent) -> None:
        """This host has stored a run's result."""


@cache
def manager(*built_in: object) -> pluggy.PluginManager:
    """Installed extensions are asked first, and then the `built_in` ones."""
    plugins = pluggy.PluginManager("jobyard")
    plugins.add_hookspecs(Hooks)
    for plugin in built_in:
        plugins.register(plugin)
    plugins.load_setuptools_entrypoints("jobyard")
    return plugins
