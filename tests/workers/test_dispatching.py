"""Which runs start when, and that each ends exactly once."""

import os
import shutil
import signal
import time
from pathlib import Path

import psutil

from jobyard.model.worker_events import RunResult, RunStarted
from tests.support.waiting import wait_for
from tests.workers.harness import is_alive, job, printed_pids, sleeper

NOTE = "with open(ctx.settings['file'], 'a') as file: print(ctx.run_id, file=file)"


def test_slow_runs_all_run_at_once_and_delay_no_quick_one(harness):
    pool_spec = harness.load(sleeper(name="Slow") + job("pass"))
    slow = [harness.request(pool_spec, "Slow") for _ in range(3 if harness.portable else 40)]
    quick = harness.request(pool_spec)
    harness.fleet.submit([*slow, quick])
    assert harness.result(quick.run_id).status == "ok"
    for request in slow:
        harness.await_log(request.run_id, "pid")
    assert {worker.run_id for worker in harness.fleet.workers()} >= {request.run_id for request in slow}


def test_quick_runs_do_not_set_off_a_storm_of_workers(harness):
    harness.needs_linux("batches")
    pool_specs = [harness.load(job("pass")) for _ in range(4)]
    requests = [harness.request(pool_specs[index % 4]) for index in range(1000)]
    harness.fleet.submit(requests)
    assert {harness.result(request.run_id).status for request in requests} == {"ok"}
    assert sum(len(harness.pids(pool_spec)) for pool_spec in pool_specs) < 32


def test_past_max_runs_requests_wait_in_order_across_pools(harness, tmp_path):
    harness.configure(max_runs=1)
    pool_specs = [harness.load(job(NOTE)) for _ in range(2)]
    requests = [
        harness.request(pool_specs[index], settings={"file": str(tmp_path / "ran")})
        for index in (0, 1, 0, 0, 1, 0)
    ]
    harness.fleet.submit(requests)
    harness.result(requests[-1].run_id)
    assert (tmp_path / "ran").read_text().split() == [str(request.run_id) for request in requests]


def test_unsent_requests_can_be_cancelled_withdrawn_or_let_through(harness):
    harness.configure(max_runs=1)
    pool_spec = harness.load(sleeper())
    running, cancelled, held = (harness.submit(pool_spec) for _ in range(3))
    harness.await_log(running, "pid")
    harness.fleet.cancel(cancelled, "not needed")
    harness.fleet.cancel(-1, "unknown")
    assert (harness.result(cancelled).status, harness.result(cancelled).started_at) == ("cancelled", None)
    assert harness.fleet.withdraw(waited=600) == []
    assert harness.fleet.withdraw(waited=1e-6) == [held]
    another = harness.submit(pool_spec)
    assert harness.fleet.withdraw() == [another]
    let_through = harness.submit(pool_spec)
    harness.configure(max_runs=2)
    harness.await_log(let_through, "pid")
    assert not harness.seen(held, object) + harness.seen(another, object)


def test_a_pool_that_waits_for_a_worker_holds_up_no_other(harness):
    stuck = harness.load("while os.path.exists('block'): time.sleep(0.01)\n" + sleeper("open('block', 'w')"))
    harness.await_log(harness.submit(stuck), "pid")
    waiting = harness.submit(stuck)
    assert harness.run(harness.load(job("pass"))).status == "ok"
    assert harness.fleet.withdraw(waited=1e-6) == []
    assert harness.fleet.withdraw() == [waiting]


def test_withdrawing_includes_what_a_worker_was_about_to_hand_back(harness):
    pool_spec = harness.load("while os.path.exists('block'): time.sleep(0.01)\n" + sleeper())
    (pool_spec.data_dir / "block").touch()
    requests = [harness.request(pool_spec) for _ in range(5)]
    harness.fleet.submit(requests)
    wait_for(lambda: any(worker.run_id == requests[0].run_id for worker in harness.fleet.workers()))
    assert harness.fleet.withdraw() == [request.run_id for request in requests[1:]]


def test_a_crash_among_quick_runs_costs_only_its_own_and_none_runs_twice(harness, tmp_path):
    pool_spec = harness.load(job(f"{NOTE}\nif ctx.attempt == 2: os._exit(1)\nreturn ctx.run_id"))
    settings = {"file": str(tmp_path / "ran")}
    requests = [
        harness.request(pool_spec, settings=settings, attempt=1 + (index % 40 == 5)) for index in range(100)
    ]
    harness.fleet.submit(requests)
    for request in requests:
        result = harness.result(request.run_id)
        assert (result.status, result.value) == (("ok", str(request.run_id)), ("crashed", None))[
            request.attempt - 1
        ]
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == [
        request.run_id for request in requests
    ]


def test_a_worker_that_dies_before_it_takes_a_request_does_not_fail_it(harness):
    pool_spec = harness.load(job("return os.getpid()"))
    [pid] = harness.pids(pool_spec)
    os.kill(pid, signal.SIGSTOP)
    run_id = harness.submit(pool_spec)
    wait_for(lambda: any(worker.run_id == run_id for worker in harness.fleet.workers()))
    os.kill(pid, signal.SIGKILL)
    assert harness.result(run_id).status == "ok"


def test_settings_that_cannot_be_sent_fail_only_their_own_run(harness):
    pool_spec = harness.load(job("pass"))
    requests = [
        harness.request(pool_spec),
        harness.request(pool_spec, settings={(1, 2): 3}),
        harness.request(pool_spec),
    ]
    harness.fleet.submit(requests)
    assert [harness.result(request.run_id).status for request in requests] == ["ok", "exception", "ok"]


def test_a_deleted_data_dir_is_made_again_however_many_workers_are_idle(harness):
    count = 2 if harness.portable else 8
    meet = job(f"open(str(os.getpid()), 'w')\nwhile len(os.listdir()) < {count}: time.sleep(0.01)")
    pool_spec = harness.load(meet.replace("class Job", "class Meet") + job("open('file', 'w')"))
    for run_id in [harness.submit(pool_spec, "Meet") for _ in range(count)]:
        harness.result(run_id)
    shutil.rmtree(pool_spec.data_dir)
    assert harness.run(pool_spec).status == "ok"
    assert (pool_spec.data_dir / "file").exists()


def test_with_its_files_gone_a_pool_says_so_and_recovers_when_they_are_back(harness):
    pool_spec = harness.load(job("if ctx.settings: os._exit(1)"))
    away = pool_spec.root.rename(pool_spec.root.with_name("away"))
    harness.run(pool_spec, settings={"crash": True})
    result = harness.run(pool_spec)
    assert (result.status, "files are gone" in result.message) == ("crashed", True)
    away.rename(pool_spec.root)
    wait_for(lambda: harness.run(pool_spec).status == "ok")


def test_a_deleted_temp_folder_and_a_killed_supervisor_are_survived(new_harness, portable):
    others = set(psutil.Process().children())
    harness = new_harness(portable)
    pool_spec = harness.load(sleeper("os.system('setsid sleep 600 & echo pid $!')", "Slow") + job("pass"))
    workers = {worker.pid for worker in harness.fleet.workers()}
    [supervisor] = {each for each in psutil.Process().children() if each.pid not in workers} - others
    folder = harness.fleet._context.socket.folder
    shutil.rmtree(folder)
    run_id = harness.submit(pool_spec, "Slow")
    wait_for(lambda: len(printed_pids(harness.log(run_id))) == 2)
    assert harness.run(pool_spec).status == "ok"
    supervisor.kill()
    assert harness.result(run_id).status == "crashed"
    assert not any(map(is_alive, printed_pids(harness.log(run_id))))
    assert harness.run(pool_spec).status == "ok"


def test_an_idle_fleet_does_not_wake_and_retires_its_extras(new_harness, monkeypatch):
    monkeypatch.setattr("jobyard.workers.pools.dispatcher.IDLE_TIMEOUT", 0.2)
    harness = new_harness()
    harness.needs_linux("counters of each thread's wakes")
    pool_spec = harness.load(
        job("open(str(os.getpid()), 'w')\nwhile len(os.listdir()) < 3: time.sleep(0.01)")
    )
    for run_id in [harness.submit(pool_spec) for _ in range(3)]:
        harness.result(run_id)
    wait_for(lambda: len(harness.fleet.workers()) == 1)
    [worker] = harness.pids(pool_spec)
    threads = [harness.fleet._thread.native_id, worker, psutil.Process(worker).ppid()]

    def wakes():
        return [Path(f"/proc/{thread}/status").read_text().partition("voluntary")[2] for thread in threads]

    def stays_asleep():
        before = wakes()
        time.sleep(1.1)
        return wakes() == before

    wait_for(stays_asleep)


def test_exclusive_runs_end_lost_once_the_lease_has_run_out_and_none_starts(new_harness, portable):
    harness = new_harness(portable)
    pool_spec = harness.load(sleeper(name="Slow") + job("pass"))
    harness.fleet.renew_lease(600)
    exclusive, shared = harness.submit(pool_spec, "Slow", exclusive=True), harness.submit(pool_spec, "Slow")
    harness.await_log(exclusive, "pid")
    harness.await_log(shared, "pid")
    harness.fleet.renew_lease(0)
    assert harness.result(exclusive).status == "lost"
    late = harness.run(pool_spec, exclusive=True)
    assert (late.status, late.started_at) == ("lost", None)
    harness.fleet.renew_lease(600)
    assert harness.run(pool_spec, exclusive=True).status == "ok"
    assert harness.seen(shared, RunStarted)
    assert not harness.seen(shared, RunResult)
