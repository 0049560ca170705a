"""One, two and three hosts on one PostgreSQL, all on this machine."""

import statistics
import time
from contextlib import ExitStack

from benchmarks.report import ROUNDS, show
from benchmarks.systems import drain_backlog, running_host, scratch
from tests.support.hosts import plugin_zip
from tests.support.postgres import Postgres


def _measure(postgres, size):
    with scratch() as folder, ExitStack() as stack:
        env = {"JOBYARD_DATABASE": postgres.new_database()}
        host, *_ = [
            stack.enter_context(running_host(folder / name, "--name", name, env=env)) for name in "abc"[:size]
        ]
        host.upload(plugin_zip("p", schedule="@daily"))
        figures = {}
        for action in ("stop", "restart"):
            times = []
            for _ in range(15):
                host.command("start", "p")
                began = time.perf_counter()
                reply = host.command(action, "p")
                times.append(time.perf_counter() - began)
                assert [outcome["ok"] for outcome in reply["hosts"]] == [True] * size
            figures[action] = statistics.median(times)
        return figures | {"rate": drain_backlog(host, folder / "times", 10_000)}


def cluster():
    with Postgres(fsync="on") as postgres:
        rounds = [{size: _measure(postgres, size) for size in (1, 2, 3)} for _ in range(ROUNDS)]
    median = {
        size: {name: statistics.median(each[size][name] for each in rounds) for name in rounds[0][size]}
        for size in (1, 2, 3)
    }
    figures = {
        f"{size} host{'s' * (size > 1)}": (
            f"stop {each['stop'] * 1000:.0f} ms, restart {each['restart'] * 1000:.0f} ms, "
            f"{each['rate']:,.0f} runs a second"
        )
        for size, each in median.items()
    }
    ratio = max(median[3][action] / median[1][action] for action in ("stop", "restart"))
    summary = f"a broadcast to three takes {ratio:.1f} times as long as to one; the target is 5"
    return show("A cluster", figures, summary, met=ratio <= 5)
