import threading

import pytest

from jobyard import hooks
from tests.support.waiting import wait_for


class Recorder:
    def __init__(self):
        self.events = []

    @hooks.hookimpl
    def jobyard_plugin_loaded(self, event):
        self.events.append(("loaded", event.plugin))

    @hooks.hookimpl
    def jobyard_plugin_unloaded(self, event):
        self.events.append(("unloaded", event.plugin))

    @hooks.hookimpl
    def jobyard_run_started(self, event):
        self.events.append(("started", event.job))

    @hooks.hookimpl
    def jobyard_run_finished(self, event):
        self.events.append((event.status, event.job))


class Faulty:
    def __init__(self):
        self.release = threading.Event()

    @hooks.hookimpl
    def jobyard_run_started(self):
        raise SystemExit(1)

    @hooks.hookimpl
    def jobyard_run_finished(self):
        self.release.wait()


@pytest.fixture
def recorder():
    recorder, faulty = Recorder(), Faulty()
    for extension in (recorder, faulty):
        hooks.manager().register(extension)
    yield recorder
    faulty.release.set()
    for extension in (recorder, faulty):
        hooks.manager().unregister(extension)


def test_an_extension_gets_each_event_once_though_another_raises_and_stalls(recorder, engine):
    engine.upload("time.sleep(ctx.settings['seconds'])")
    for seconds in (0, 0.2):
        engine.run(settings={"seconds": seconds})
        engine.wait_until_idle()
    wait_for(lambda: len(recorder.events) == 5)
    engine.command("unload", "p")
    wait_for(lambda: len(recorder.events) == 6)
    assert recorder.events == [
        ("loaded", "p"),
        *[("started", "p.job"), ("ok", "p.job")] * 2,
        ("unloaded", "p"),
    ]
