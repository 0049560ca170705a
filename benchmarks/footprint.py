"""What a host costs, and how that grows."""

import resource
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial

import psutil

from benchmarks.report import ROUNDS, in_ms, medians, show
from benchmarks.systems import (
    APSCHEDULER,
    JOBYARD,
    SPAWNING_APSCHEDULER,
    drain_backlog,
    processes,
    pss,
    running_host,
    scratch,
)
from tests.support.hosts import JOBYARD as COMMAND
from tests.support.hosts import plugin_zip

MIB = 2**20
TYPICAL = "import requests\nclass Settings(BaseModel):\n    region: str = 'north'"


def empty():
    used = medians(
        {
            "an empty host": JOBYARD.memory,
            "APScheduler": APSCHEDULER.memory,
            "(a host with one plugin loaded and run)": partial(JOBYARD.memory, with_plugin=True),
            f"({SPAWNING_APSCHEDULER.name})": SPAWNING_APSCHEDULER.memory,
        }
    )
    ratio = used["an empty host"] / used["APScheduler"]
    figures = {name: f"{size / MIB:.0f} MiB" for name, size in used.items()}
    summary = f"{ratio:.2f} times APScheduler's; the target is 1"
    return show("Memory (PSS) of all processes, idle", figures, summary, met=ratio <= 1)


@contextmanager
def _warm_host():
    """A host that has paid the one-time costs of a first plugin, which would hide how a cost grows."""
    with scratch() as folder, running_host(folder) as host:
        host.upload(plugin_zip("first", extra=TYPICAL))
        host.run("first.job")
        yield host


def _timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def _load_plugins(count):
    """The seconds that loading took, and the memory of the host before and after."""
    with _warm_host() as host:
        psutil.Process(host.process.pid).rlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        before = pss(host.process.pid)
        seconds = _timed(lambda: [host.upload(plugin_zip(f"p{n}", extra=TYPICAL)) for n in range(count)])
        assert {host.run(f"p{n}.job")["status"] for n in range(count)} == {"ok"}
        return seconds, before, pss(host.process.pid)


def plugins():
    _, before, loaded = _load_plugins(200)
    each = (loaded - before) / 200 / MIB
    figures = {"with one plugin": f"{before / MIB:.0f} MiB", "with 200 more": f"{loaded / MIB:.0f} MiB"}
    summary = f"{each:.1f} MiB a plugin; the target is 8"
    return show("Memory (PSS), under a hard limit of 1,024 open files", figures, summary, met=each <= 8)


def _add_idle_jobs(host, count):
    hour = (datetime.now(UTC).hour + 12) % 24
    for plugin in range(count // 250):
        jobs = {f"j{n}": {"schedule": f"{n % 60} {hour} * * *"} for n in range(250)}
        host.upload(plugin_zip(f"idle{plugin}", jobs=jobs))


def idle():
    def used():
        return sum(sum(process.cpu_times()[:2]) for process in processes(host.process.pid))

    with scratch() as folder, running_host(folder) as host:
        _add_idle_jobs(host, 10_000)
        time.sleep(3)
        before = used()
        time.sleep(65)  # long enough for each periodic task to run
        share = (used() - before) / 65
    summary = "the target is under 1%"
    return show(
        "Idle with 10,000 jobs", {"all its processes": f"{share:.2%} of a core"}, summary, met=share < 0.01
    )


def status():
    with scratch() as folder, running_host(folder) as host:
        host.upload(plugin_zip("p", jobs={f"j{n}": {} for n in range(70)}, schedule="@daily"))
        run = partial(subprocess.run, env=host.environment(), stdout=subprocess.DEVNULL, check=True)
        commands = {
            "jobyard status": [*COMMAND, "status"],
            "import requests": [sys.executable, "-c", "import requests"],
        }
        taken = medians(
            {name: partial(_timed, partial(run, line)) for name, line in commands.items()}, rounds=15
        )
    ratio = taken["jobyard status"] / taken["import requests"]
    return show(
        "The command line, with 70 jobs", in_ms(taken), f"{ratio:.1f} times; the target is 3", met=ratio <= 3
    )


def _seconds_to_add(jobs):
    with _warm_host() as host:
        return _timed(lambda: _add_idle_jobs(host, jobs))


def _cost_of_a_run(history, jobs):
    """The median seconds from asking for a run to having its result, and to list the latest runs."""
    with scratch() as folder, running_host(folder) as host:
        _add_idle_jobs(host, jobs)
        for _ in range(history // 20_000):
            drain_backlog(host, folder / "times", 20_000)
            (folder / "times").unlink()
        host.upload(plugin_zip("p"))
        actions = partial(host.run, "p.job"), partial(host.get, "/runs")
        return [statistics.median(_timed(action) for _ in range(100)) for action in actions]


def growth():
    small, large = _cost_of_a_run(20_000, 1000), _cost_of_a_run(200_000, 10_000)
    rounds = [(_load_plugins(20), _load_plugins(200)) for _ in range(ROUNDS)]
    few, many = (
        [statistics.median(each) for each in zip(*size, strict=True)] for size in zip(*rounds, strict=True)
    )
    adding = medians({"small": partial(_seconds_to_add, 1000), "large": partial(_seconds_to_add, 10_000)})
    burst = medians({"small": JOBYARD.burst, "large": partial(JOBYARD.burst, 10_000)})
    grown = {
        "a burst of 10,000 jobs, to 1,000": burst["large"] / burst["small"],
        "adding 10,000 jobs, to 1,000": adding["large"] / adding["small"],
        "loading 200 plugins, to 20": many[0] / few[0],
        "their memory": (many[2] - many[1]) / (few[2] - few[1]),
    }
    flat = {
        "one run, at 10 times the jobs and history": large[0] / small[0],
        "listing runs, likewise": large[1] / small[1],
    }
    figures = {name: f"{ratio:.1f} times" for name, ratio in (grown | flat).items()}
    met = max(grown.values()) <= 12 and max(flat.values()) <= 1.25
    return show(
        "Ten times as much",
        figures,
        "the target is 12 times, and for the last two, 1 (within a quarter)",
        met=met,
    )
