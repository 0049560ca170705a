"""Which orders run when, and that each ends exactly once."""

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


def test_slow_runs_all_run_at_once_and_delay_no_quick_one(yard):
    code = yard.load(sleeper(name="Slow") + job("pass"))
    slow = [yard.order(code, "Slow") for _ in range(3 if yard.portable else 40)]
    quick = yard.order(code)
    yard.fleet.submit([*slow, quick])
    assert yard.ended(quick.run_id).status == "ok"
    for order in slow:
        yard.await_log(order.run_id, "pid")
    assert {worker.run_id for worker in yard.fleet.workers()} >= {order.run_id for order in slow}


def test_quick_runs_do_not_set_off_a_storm_of_workers(yard):
    yard.needs_linux("batches")
    codes = [yard.load(job("pass")) for _ in range(4)]
    orders = [yard.order(codes[index % 4]) for index in range(1000)]
    yard.fleet.submit(orders)
    assert {yard.ended(order.run_id).status for order in orders} == {"ok"}
    assert sum(len(yard.pids(code)) for code in codes) < 32


def test_past_max_runs_orders_wait_in_order_across_pools(yard, tmp_path):
    yard.configure(max_runs=1)
    codes = [yard.load(job(NOTE)) for _ in range(2)]
    orders = [
        yard.order(codes[index], settings={"file": str(tmp_path / "ran")}) for index in (0, 1, 0, 0, 1, 0)
    ]
    yard.fleet.submit(orders)
    yard.ended(orders[-1].run_id)
    assert (tmp_path / "ran").read_text().split() == [str(order.run_id) for order in orders]


def test_unsent_orders_can_be_cancelled_withdrawn_or_let_through(yard):
    yard.configure(max_runs=1)
    code = yard.load(sleeper())
    running, cancelled, held = (yard.submit(code) for _ in range(3))
    yard.await_log(running, "pid")
    yard.fleet.cancel(cancelled, "not needed")
    yard.fleet.cancel(-1, "unknown")
    assert (yard.ended(cancelled).status, yard.ended(cancelled).started_at) == ("cancelled", None)
    assert yard.fleet.withdraw(waited=600) == []
    assert yard.fleet.withdraw(waited=1e-6) == [held]
    another = yard.submit(code)
    assert yard.fleet.withdraw() == [another]
    let_through = yard.submit(code)
    yard.configure(max_runs=2)
    yard.await_log(let_through, "pid")
    assert not yard.seen(held, object) + yard.seen(another, object)


def test_a_pool_that_waits_for_a_worker_holds_up_no_other(yard):
    stuck = yard.load("while os.path.exists('block'): time.sleep(0.01)\n" + sleeper("open('block', 'w')"))
    yard.await_log(yard.submit(stuck), "pid")
    waiting = yard.submit(stuck)
    assert yard.run(yard.load(job("pass"))).status == "ok"
    assert yard.fleet.withdraw(waited=1e-6) == []
    assert yard.fleet.withdraw() == [waiting]


def test_withdrawing_includes_what_a_worker_was_about_to_hand_back(yard):
    code = yard.load("while os.path.exists('block'): time.sleep(0.01)\n" + sleeper())
    (code.data_dir / "block").touch()
    orders = [yard.order(code) for _ in range(5)]
    yard.fleet.submit(orders)
    wait_for(lambda: any(worker.run_id == orders[0].run_id for worker in yard.fleet.workers()))
    assert yard.fleet.withdraw() == [order.run_id for order in orders[1:]]


def test_a_crash_among_quick_runs_costs_only_its_own_and_none_runs_twice(yard, tmp_path):
    code = yard.load(job(f"{NOTE}\nif ctx.attempt == 2: os._exit(1)\nreturn ctx.run_id"))
    settings = {"file": str(tmp_path / "ran")}
    orders = [yard.order(code, settings=settings, attempt=1 + (index % 40 == 5)) for index in range(100)]
    yard.fleet.submit(orders)
    for order in orders:
        ended = yard.ended(order.run_id)
        assert (ended.status, ended.value) == (("ok", str(order.run_id)), ("crashed", None))[
            order.attempt - 1
        ]
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == [order.run_id for order in orders]


def test_a_worker_that_dies_before_it_takes_an_order_does_not_fail_it(yard):
    code = yard.load(job("return os.getpid()"))
    [pid] = yard.pids(code)
    os.kill(pid, signal.SIGSTOP)
    run_id = yard.submit(code)
    wait_for(lambda: any(worker.run_id == run_id for worker in yard.fleet.workers()))
    os.kill(pid, signal.SIGKILL)
    assert yard.ended(run_id).status == "ok"


def test_settings_that_cannot_be_sent_fail_only_their_own_run(yard):
    code = yard.load(job("pass"))
    orders = [yard.order(code), yard.order(code, settings={(1, 2): 3}), yard.order(code)]
    yard.fleet.submit(orders)
    assert [yard.ended(order.run_id).status for order in orders] == ["ok", "exception", "ok"]


def test_a_deleted_data_dir_is_made_again_however_many_workers_are_idle(yard):
    count = 2 if yard.portable else 8
    meet = job(f"open(str(os.getpid()), 'w')\nwhile len(os.listdir()) < {count}: time.sleep(0.01)")
    code = yard.load(meet.replace("class Job", "class Meet") + job("open('file', 'w')"))
    for run_id in [yard.submit(code, "Meet") for _ in range(count)]:
        yard.ended(run_id)
    shutil.rmtree(code.data_dir)
    assert yard.run(code).status == "ok"
    assert (code.data_dir / "file").exists()


def test_with_its_files_gone_a_pool_says_so_and_recovers_when_they_are_back(yard):
    code = yard.load(job("if ctx.settings: os._exit(1)"))
    away = code.root.rename(code.root.with_name("away"))
    yard.run(code, settings={"crash": True})
    ended = yard.run(code)
    assert (ended.status, "files are gone" in ended.message) == ("crashed", True)
    away.rename(code.root)
    wait_for(lambda: yard.run(code).status == "ok")


def test_a_deleted_temp_folder_and_a_killed_keeper_are_survived(new_yard, portable):
    others = set(psutil.Process().children())
    yard = new_yard(portable)
    [keeper] = set(psutil.Process().children()) - others
    code = yard.load(sleeper("os.system('setsid sleep 600 & echo pid $!')", "Slow") + job("pass"))
    folder = yard.fleet._services.channel.folder
    shutil.rmtree(folder)
    run_id = yard.submit(code, "Slow")
    wait_for(lambda: len(printed_pids(yard.log(run_id))) == 2)
    assert yard.run(code).status == "ok"
    keeper.kill()
    assert yard.ended(run_id).status == "crashed"
    assert not any(map(is_alive, printed_pids(yard.log(run_id))))
    assert yard.run(code).status == "ok"


def test_an_idle_fleet_does_not_wake_and_retires_its_extras(new_yard, monkeypatch):
    monkeypatch.setattr("jobyard.workers.pools.dispatcher.IDLE_EXTRAS_LAST", 0.2)
    yard = new_yard()
    yard.needs_linux("counters of each thread's wakes")
    code = yard.load(job("open(str(os.getpid()), 'w')\nwhile len(os.listdir()) < 3: time.sleep(0.01)"))
    for run_id in [yard.submit(code) for _ in range(3)]:
        yard.ended(run_id)
    wait_for(lambda: len(yard.fleet.workers()) == 1)
    [worker] = yard.pids(code)
    threads = [yard.fleet._thread.native_id, worker, psutil.Process(worker).ppid()]

    def wakes():
        return [Path(f"/proc/{thread}/status").read_text().partition("voluntary")[2] for thread in threads]

    def stays_asleep():
        before = wakes()
        time.sleep(1.1)
        return wakes() == before

    wait_for(stays_asleep)


def test_exclusive_runs_end_lost_once_the_lease_has_run_out_and_none_starts(new_yard, portable):
    yard = new_yard(portable)
    code = yard.load(sleeper(name="Slow") + job("pass"))
    yard.fleet.renew(600)
    exclusive, shared = yard.submit(code, "Slow", exclusive=True), yard.submit(code, "Slow")
    yard.await_log(exclusive, "pid")
    yard.await_log(shared, "pid")
    yard.fleet.renew(0)
    assert yard.ended(exclusive).status == "lost"
    late = yard.run(code, exclusive=True)
    assert (late.status, late.started_at) == ("lost", None)
    yard.fleet.renew(600)
    assert yard.run(code, exclusive=True).status == "ok"
    assert yard.seen(shared, RunStarted)
    assert not yard.seen(shared, RunResult)
