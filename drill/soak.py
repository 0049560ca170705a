"""Many runs and upgrades, during which the host's resource use must not grow."""

import psutil

from tests.support.hosts import Host, plugin_zip
from tests.support.waiting import wait_for

STAGES = 10
MIB = 2**20


def soak(folder, runs, upgrades):
    host = Host(folder / "home").start()
    try:
        sizes = [_stage(host, stage, runs // STAGES, upgrades // STAGES) for stage in range(STAGES)]
    finally:
        host.close()
    for stage, size in enumerate(sizes, start=1):
        print(f"{stage * runs // STAGES:>8,} runs, {stage * upgrades // STAGES:>5,} upgrades: {size}")
    # The first stages fill caches, all of which are bounded.
    warm, last = sizes[STAGES // 3], sizes[-1]
    slack = {"host MiB": 8, "template MiB": 2, "descriptors": 8, "threads": 4, "processes": 0, "cached": 0}
    grown = [name for name in last if last[name] > warm[name] + slack[name]]
    assert not grown, f"these grew: {grown}"


def _stage(host, stage, runs, upgrades):
    for version in range(upgrades):
        body = f"ctx.state['n'] = ctx.run_id; print('line'); return {{'version': [{stage}, {version}]}}"
        host.upload(plugin_zip("soak", body, version=f"{stage}.{version}", shards=runs))
    host.run("soak.job", wait=False)
    wait_for(lambda: not host.get("/runs", status="queued,running", limit=1)["items"], 300)
    assert not host.get("/runs", status="failed", limit=1)["items"]
    host.command("restart", "soak")  # which ends the extra workers, as 30 idle seconds would
    process = psutil.Process(host.process.pid)
    return {
        "host MiB": round(process.memory_info().rss / MIB, 1),
        "template MiB": round(process.children()[0].children()[0].memory_info().rss / MIB, 1),
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "processes": len(host.descendants()),
        "cached": len(list((host.home / "plugin_store").iterdir())),
    }
