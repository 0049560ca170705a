"""jobyard beside APScheduler, Huey and Celery."""

import statistics
import time

from benchmarks.report import in_ms, medians, show
from benchmarks.systems import APSCHEDULER, CELERY, HUEY, JOBYARD, UNSAFE_HUEY, scratch
from jobyard.store import Store

SYSTEMS = (JOBYARD, APSCHEDULER, HUEY, CELERY)


def burst():
    late = medians({system.name: system.burst for system in SYSTEMS})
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


def rate():
    rates = medians({system.name: system.rate for system in (*SYSTEMS, UNSAFE_HUEY)})
    ratio = rates["jobyard"] / rates["Huey"]
    figures = {name: f"{value:,.0f}" for name, value in rates.items()}
    summary = f"{ratio:.2f} times Huey's; the target is 1"
    return show("Empty runs a second, while a backlog drains", figures, summary, met=ratio >= 1)


def new_code():
    taken = medians({system.name: system.new_code for system in (JOBYARD, APSCHEDULER)}, rounds=5)
    ratio = taken["jobyard"] / taken["APScheduler"]
    summary = f"1/{1 / ratio:.1f} of APScheduler's restart; the target is 1/5"
    return show("From new code to its first run", in_ms(taken), summary, met=ratio <= 1 / 5)
