import threading

import pytest

from jobyard import hooks
from tests.support.waiting import wait_for


class Recorder:
    def __init__(self):
        self.heard = []

    @hooks.hookimpl
    def jobyard_plugin_loaded(self, event):
        self.heard.append(("loaded", event.plugin))

    @hooks.hookimpl
    def jobyard_plugin_unloaded(self, event):
        self.heard.append(("unloaded", event.plugin))

    @hooks.hookimpl
    def jobyard_run_started(self, event):
        self.heard.append(("started", event.job))

    @hooks.hookimpl
    def jobyard_run_finished(self, event):
        self.heard.append((event.status, event.job))


class Unruly:
    def __init__(self):
        self.let_go = threading.Event()

    @hooks.hookimpl
    def jobyard_run_started(self):
        raise SystemExit(1)

    @hooks.hookimpl
    def jobyard_run_finished(self):
        self.let_go.wait()


@pytest.fixture
def recorder():
    recorder, unruly = Recorder(), Unruly()
    for extension in (recorder, unruly):
        hooks.manager().register(extension)
    yield recorder
    unruly.let_go.set()
    for extension in (recorder, unruly):
        hooks.manager().unregister(extension)


def test_an_extension_hears_each_event_once_though_another_raises_and_stalls(recorder, engine):
    engine.upload("time.sleep(ctx.settings['seconds'])")
    for seconds in (0, 0.2):
        engine.run(settings={"seconds": seconds})
        engine.settle()
    wait_for(lambda: len(recorder.heard) == 5)
    engine.command("unload", "p")
    wait_for(lambda: len(recorder.heard) == 6)
    assert recorder.heard == [
        ("loaded", "p"),
        *[("started", "p.job"), ("ok", "p.job")] * 2,
        ("unloaded", "p"),
    ]
