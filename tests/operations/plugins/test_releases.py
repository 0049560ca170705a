"""Upgrades that cannot hurt, and going back."""

import itertools

import psutil
import pytest

from tests.support.hosts import instant, is_alive, plugin_zip
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def host(shared_host):
    return shared_host


def test_a_hundred_upgrades_miss_no_tick_double_none_and_leave_nothing_behind(new_host):
    host = new_host().start()

    def release(version):
        body = f"open('ticks', 'a').write(f'{{ctx.scheduled_for.timestamp()}} {version}\\n')"
        files = {"main.py": "import missing_module"} if version % 7 == 3 else {}
        # With "allow", a tick that a busy machine delays is not skipped for finding the last one running.
        return plugin_zip(
            "ticker", body, version=str(version), schedule="@every 200ms", overlap="allow", files=files
        )

    def footprint():
        cached = list((host.home / "plugin_store").iterdir())
        return len(host.descendants()), psutil.Process(host.process.pid).num_fds(), len(cached)

    host.upload(release(0))
    host.wait_for_runs("ticker.job")
    before = footprint()
    for version in range(1, 101):
        host.upload(release(version), expect=422 if version % 7 == 3 else 201)
    ticks = host.data_dir("ticker") / "ticks"
    wait_for(lambda: ticks.read_text().endswith(" 100\n"))
    host.command("stop", "ticker")
    wait_for(lambda: all(run["finished_at"] for run in host.runs("ticker.job")))
    host.command("restart", "ticker")
    times = sorted(float(line.split()[0]) for line in ticks.read_text().splitlines())
    assert {round(later - earlier, 3) for earlier, later in itertools.pairwise(times)} == {0.2}
    assert [instant(run["scheduled_for"]) for run in host.runs("ticker.job", status="ok")] == times
    # The database's pool may have opened a few more connections, of two descriptors each.
    wait_for(
        lambda: all(
            now <= then + slack for now, then, slack in zip(footprint(), before, (0, 8, 0), strict=True)
        )
    )
    assert len(host.items("/plugins/ticker/releases")) == 10


def test_a_run_under_way_ends_on_its_own_release_and_the_next_uses_the_new(host):
    body = "while not os.path.exists('go'): time.sleep(0.01)\nimport late; return [late.VERSION, os.getpid()]"
    host.upload(plugin_zip("slow", body, files={"late.py": "VERSION = 1"}))
    old = host.wait_for_status(host.run("slow.job", wait=False), "running")
    host.upload(plugin_zip("slow", body, files={"late.py": "VERSION = 2"}))
    (host.data_dir("slow") / "go").touch()
    version, old_worker = host.wait_for_status(old)["value"]
    assert (version, host.run("slow.job")["value"][0]) == (1, 2)
    wait_for(lambda: not is_alive(old_worker))


def test_a_release_with_the_same_version_and_sizes_is_seen_whole(host):
    host.upload(plugin_zip("twin", "import a; return a.X", files={"a.py": "X = 1          "}))
    assert host.run("twin.job")["value"] == 1
    host.upload(
        plugin_zip("twin", "import a; return a.X", files={"a.py": "from b import X", "b.py": "X = 2"})
    )
    assert host.run("twin.job")["value"] == 2


def test_state_data_stops_and_the_history_of_a_dropped_job_carry_over(host):
    body = """
        ctx.state['n'] = ctx.state.get('n', 0) + 1
        open('n', 'a').write('x')
        return [ctx.state['n'], open('n').read()]
    """
    host.upload(plugin_zip("keeps", body, jobs={"stays": {}, "goes": {}}))
    host.run("keeps.stays")
    host.run("keeps.goes")
    host.command("stop", "keeps.stays")
    changes = host.upload(plugin_zip("keeps", body, jobs={"stays": {"timeout": "1h"}, "comes": {}}))
    assert [changes[kind] for kind in ("added", "changed", "removed")] == [
        ["keeps.comes"],
        ["keeps.stays"],
        ["keeps.goes"],
    ]
    assert host.job("keeps.stays")["state"] == "stopped"
    assert host.run("keeps.stays")["value"] == [2, "xxx"]
    host.get("/jobs/keeps.goes", 404)
    assert len(host.runs("keeps.goes")) == 1


def test_rollback_goes_to_what_was_replaced_or_to_a_version_and_old_bytes_go_live_again(either_host):
    host = either_host
    archives = {
        version: plugin_zip("back", f"return {version}", version=str(version)) for version in (1, 2, 3)
    }

    def live():
        return host.run("back.job")["value"]

    host.upload(archives[1])
    assert "no release before" in host.command("rollback", "back", expect=409)["detail"]
    host.upload(archives[2])
    host.command("rollback", "back")
    assert live() == 1
    host.upload(archives[3])
    host.command("rollback", "back")
    assert live() == 1, "2 was rolled back, so it is not what 3 replaced"
    host.command("rollback", "back", to="2")
    assert live() == 2
    assert "it has 3, 2, 1" in host.command("rollback", "back", to="9", expect=404)["detail"]
    host.upload(archives[1], expect=201)
    releases = host.items("/plugins/back/releases")
    assert [(release["version"], release["live"]) for release in releases] == [
        ("1", True),
        ("3", False),
        ("2", False),
    ]


def test_a_release_whose_first_runs_all_fail_is_rolled_back_if_it_asks_to_be(host):
    def release(version, body):
        return plugin_zip("auto", body, version=version, tool={"rollback_after": 2})

    host.upload(release("1", "return 1"))
    host.upload(release("2", "return ctx.state.setdefault('first', ctx.run_id) == ctx.run_id"))
    assert [host.run("auto.job")["status"] for _ in range(3)] == ["ok", "critical", "critical"]
    host.upload(release("3", "return False"))
    assert [host.run("auto.job")["status"] for _ in range(2)] == ["critical", "critical"]
    wait_for(lambda: host.get("/plugins/auto")["version"] == "2")
    [entry] = [
        entry
        for entry in host.items("/audit")
        if (entry["action"], entry["target"]) == ("plugin.rollback", "auto")
    ]
    assert (entry["user"], entry["detail"][:11]) == ("(automatic)", "from 3 to 2")
