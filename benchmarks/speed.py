"""jobyard beside APScheduler, Huey and Celery."""

import statistics
import time
from functools import partial

from benchmarks import timestamps
from benchmarks.report import in_ms, medians, show
from benchmarks.systems import (
    APSCHEDULER,
    CELERY,
    HUEY,
    JOBYARD,
    TICKS,
    UNSAFE_HUEY,
    recording_plugin,
    running_host,
    scratch,
)
from jobyard.store import Store

SYSTEMS = (JOBYARD, APSCHEDULER, HUEY, CELERY)
SLOW_IMPORT = "while time.process_time() < 1: pass"  # a new process starts at zero


def burst():
    own_settings = {"(jobyard, each job with its own settings)": partial(JOBYARD.burst, own_settings=True)}
    late = medians({system.name: system.burst for system in SYSTEMS} | own_settings)
    ratio = late["jobyard"] / late["APScheduler"]
    summary = f"1/{1 / ratio:.1f} of APScheduler's; the target is 1/6"
    return show("1,000 jobs due in one instant, p99 lateness", in_ms(late), summary, met=ratio <= 1 / 6)


def tick():
    late = medians({system.name: system.tick for system in SYSTEMS} | {"(one database commit)": _commit})
    extra = late["jobyard"] - late["APScheduler"]
    summary = (
        f"{late['jobyard'] / late['APScheduler']:.2f} of APScheduler's; the target is 1, or one commit more"
    )
    met = extra <= late["(one database commit)"]
    return show("One job each second, p50 lateness", in_ms(late), summary, met=met)


def _commit():
    with scratch() as folder:
        store = Store(folder / "jobyard.db")
        store.migrate("UTC")
        times = []
        for position in range(20):
            time.sleep(0.05)
            began = time.perf_counter()
            with store.write() as tx:
                tx.cluster.update(queue_position=position)
            times.append(time.perf_counter() - began)
        store.close()
    return statistics.median(times)


def fresh():
    jobs = {
        "reused": {"schedule": "0/5 * * * * ?"},
        "fresh": {"schedule": "3/5 * * * * ?", "fresh": True},
    }
    with scratch() as folder, running_host(folder) as host:
        for name, keys in jobs.items():
            host.upload(recording_plugin(name, folder / name, SLOW_IMPORT, **keys))
        late = {name: timestamps.lateness(folder / name, TICKS, 0.5) for name in jobs}
    extra = late["fresh"] - late["reused"]
    title = "A job every five seconds whose import takes a second of CPU, p50 lateness"
    summary = f"{extra * 1000:+.1f} ms in a fresh process; the target is 5"
    return show(title, in_ms(late), summary, met=extra <= 0.005)


def rate():
    rates = medians({system.name: system.rate for system in (*SYSTEMS, UNSAFE_HUEY)})
    ratio = rates["jobyard"] / rates["Huey"]
    figures = {name: f"{value:,.0f}" for name, value in rates.items()}
    summary = f"{ratio:.2f} times Huey's; the target is 2"
    return show("Empty runs a second, while a backlog drains", figures, summary, met=ratio >= 2)


def new_code():
    taken = medians({system.name: system.new_code for system in (JOBYARD, APSCHEDULER)}, rounds=5)
    ratio = taken["jobyard"] / taken["APScheduler"]
    summary = f"1/{1 / ratio:.1f} of APScheduler's restart; the target is 1/5"
    return show("From new code to its first run", in_ms(taken), summary, met=ratio <= 1 / 5)
