"""Whatever one run does to its process, the next run sees what a new process would."""

import json
import random

import pytest

from tests.workers.isolation.catalogue import IMPORTS, LIBRARIES, LIBRARY_IMPORTS, STANDARD

JOBS = """
LOCK = os.path.abspath("lock")
VARIABLE = contextvars.ContextVar("variable")

def look(expressions):
    return {name: repr(eval(expression)) for name, expression in expressions.items()}

class Change(BaseJob):
    def run(self, ctx):
        for statement in ctx.settings["statements"]:
            exec(statement)
        return look(ctx.settings["expressions"])

class Report(BaseJob):
    def run(self, ctx):
        return look(ctx.settings["expressions"])
"""


class Plugin:
    def __init__(self, harness, catalogue, imports):
        self.harness, self.catalogue = harness, catalogue
        self.pool_spec = harness.load(imports + JOBS)
        self.in_a_new_process = self.report()

    def _expressions(self, names):
        return {name: self.catalogue[name][1] for name in names}

    def report(self):
        settings = {"expressions": self._expressions(self.catalogue)}
        return self.harness.value(self.pool_spec, "Report", settings=settings)

    def change(self, names, *, look):
        statements = [self.catalogue[name][0] for name in names]
        settings = {"statements": statements, "expressions": self._expressions(names if look else ())}
        return self.harness.run(self.pool_spec, "Change", settings=settings, grace=0)


@pytest.mark.parametrize(
    ("catalogue", "imports"),
    [(STANDARD, IMPORTS), (LIBRARIES, IMPORTS + LIBRARY_IMPORTS)],
    ids=["standard", "libraries"],
)
def test_each_change_takes_effect_in_its_own_run_and_in_no_other(harness, catalogue, imports):
    plugin = Plugin(harness, catalogue, imports)
    assert plugin.report() == plugin.in_a_new_process
    # Reporting must keep the worker, or each change would meet a new one anyway.
    assert [w.reason for w in harness.fleet.retired_workers() if w.plugin == plugin.pool_spec.plugin] == []
    for name in catalogue:
        result = plugin.change([name], look=True)
        assert result.status == "ok", (name, result.message)
        assert json.loads(result.value)[name] != plugin.in_a_new_process[name], name
        assert plugin.report() == plugin.in_a_new_process, name


def test_a_random_few_changes_reach_no_other_run(harness):
    chance = random.Random(13)
    plugin = Plugin(harness, STANDARD, IMPORTS)
    for _ in range(10 if harness.portable else 60):
        names = chance.sample(sorted(STANDARD), chance.randint(2, 4))
        result = plugin.change(names, look=False)
        assert result.started_at, (names, result.message)
        assert plugin.report() == plugin.in_a_new_process, names


@pytest.mark.parametrize(
    "name", ["patch a function", "HTTP debugging", "ignore SIGCHLD", "socket timeout", "nice"]
)
def test_a_change_in_a_crowd_of_quick_runs_reaches_none_after_it(harness, name):
    statement, expression = STANDARD[name]
    if name == "ignore SIGCHLD":
        expression = "signal.getsignal(signal.SIGCHLD)"
    body = f"seen = repr({expression})\n        if ctx.shard % 100 == 99: {statement}\n        return seen"
    pool_spec = harness.load(f"{IMPORTS}\nclass Job(BaseJob):\n    def run(self, ctx):\n        {body}\n")
    requests = [harness.request(pool_spec, shard=shard, shards=300) for shard in range(300)]
    harness.fleet.submit(requests)
    assert len({harness.result(request.run_id).value for request in requests} - {None}) == 1
