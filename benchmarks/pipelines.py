"""jobyard's pipelines beside DBOS and Prefect."""

import time
from functools import partial

from benchmarks import timestamps
from benchmarks.report import in_ms, medians, show
from benchmarks.systems import DBOS, PEERS, PREFECT, running_host, scratch
from tests.support.hosts import plugin_zip
from tests.support.waiting import wait_for

STEPS, ITEMS, WARM_UP_ITEMS = 40, 1000, 40
SOURCE = """
from jobyard_sdk import BaseJob

class Job(BaseJob):
    def run(self, ctx):
        record(ctx.payload["path"])

class Split(BaseJob):
    def run(self, ctx):
        record(ctx.payload["path"])
        return list(range(ctx.payload["count"]))

class Each(BaseJob):
    def run(self, ctx):
        record(ctx.payload["path"])
        return ctx.item

class Join(BaseJob):
    def run(self, ctx):
        assert ctx.upstream["each"].value == list(range(ctx.payload["count"]))
        record(ctx.payload["path"])
"""


def chain():
    peers = {peer.name: partial(peer.span, "chain", STEPS, STEPS) for peer in (DBOS, PREFECT)}
    taken = medians({"jobyard": jobyard_chain} | peers)
    ratio = taken["jobyard"] / taken["DBOS"]
    summary = f"{ratio:.2f} of DBOS's; the target is 1"
    return show(f"A chain of {STEPS} steps", in_ms(taken), summary, met=ratio <= 1)


def for_each():
    prefect = partial(PREFECT.span, "for_each", ITEMS, ITEMS + 2)
    taken = medians({"jobyard": jobyard_for_each, "Prefect": prefect})
    ratio = taken["jobyard"] / taken["Prefect"]
    summary = f"1/{1 / ratio:.1f} of Prefect's; the target is 1/10"
    return show(f"for_each over {ITEMS:,} items, and its join", in_ms(taken), summary, met=ratio <= 1 / 10)


def jobyard_chain():
    jobs = {"first": {}}
    for number in range(1, STEPS):
        jobs[f"step{number}"] = {"after": list(jobs)[-1]}
    return _span(jobs, STEPS)


def jobyard_for_each():
    jobs = {
        "first": {"class": "main:Split"},
        "each": {"class": "main:Each", "for_each": "first"},
        "join": {"class": "main:Join", "after": "each"},
    }
    return _span(jobs, ITEMS + 2)


def _span(jobs, runs):
    """Times the second execution, as each peer does."""
    with scratch() as folder, running_host(folder) as host:
        host.upload(plugin_zip("p", jobs=jobs, files={"main.py": (PEERS / "work.py").read_text() + SOURCE}))

        def begin(name, count):
            return host.run("p.first", wait=False, payload={"path": str(folder / name), "count": count})

        _wait_for_success(host, begin("warm-up", WARM_UP_ITEMS))
        time.sleep(1)
        run = begin("times", ITEMS)
        taken = timestamps.span(folder / "times", runs)
        _wait_for_success(host, run)
        return taken


def _wait_for_success(host, run):
    path = f"/executions/{run['execution']}"
    wait_for(lambda: host.get(path, runs=False)["status"] != "running", what="the execution to end")
    assert host.get(path, runs=False)["status"] == "ok", host.get(path)
