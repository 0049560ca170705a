"""Timeouts, cancelling, teardown, and what a run leaves behind."""

import pytest

from jobyard.model.errors import Refused
from tests.support.waiting import wait_for
from tests.workers.harness import is_alive, job, printed_pids, sleeper

TREE = """
    class Job(BaseJob):
        def run(self, ctx):
            for ignore, session in [("", False), ("trap '' TERM;", False), ("trap '' TERM;", True)]:
                script = f"{ignore} (sleep 600 & echo pid $!); sleep 600 & echo pid $!; echo pid $$; wait"
                child = subprocess.Popen(["sh", "-c", script], start_new_session=session, stdout=-1)
                print(*(child.stdout.readline().decode() for _ in range(3)))
            try:
                print("pid", os.getpid(), "ready")
                time.sleep(600)
            finally:
                print("finally")
"""


def test_a_cancel_leaves_no_descendant_and_runs_finally(yard):
    code = yard.load(TREE)
    run_id = yard.submit(code, grace=1.2)
    pids = printed_pids(yard.await_log(run_id, "ready"))
    yard.fleet.cancel(run_id, "cancelled by ann")
    ended = yard.ended(run_id)
    assert (ended.status, ended.message) == ("cancelled", "cancelled by ann")
    assert "time.sleep(600)" in ended.detail
    assert "finally" in yard.log(run_id)
    assert len(pids) == 10
    assert not any(map(is_alive, pids))


def test_a_timeout_first_asks_and_that_worker_is_not_used_again(yard):
    code = yard.load(job("if ctx.settings: ctx.sleep(600)\nprint('pid', os.getpid(), ctx.cancelled)"))
    ended = yard.run(code, settings={"wait": True}, timeout=0.3, grace=600)
    assert (ended.status, ended.message) == ("timeout", "timed out after 300ms")
    assert ended.finished_at - ended.started_at >= 300_000
    first, second = yard.log(ended.run_id), yard.log(yard.run(code).run_id)
    assert (first.split()[-1], second.split()[-1]) == ("True", "False")
    assert printed_pids(first) != printed_pids(second)


def test_children_get_sigterm_first(yard):
    code = yard.load(job("print(subprocess.run(['sh', '-c', 'echo ready; exec sleep 600']).returncode)"))
    run_id = yard.submit(code, grace=600)
    yard.await_log(run_id, "ready")
    yard.fleet.cancel(run_id, "stop")
    assert (yard.ended(run_id).status, yard.log(run_id)) == ("cancelled", "ready\n-15\n")


@pytest.mark.parametrize("body", ["sum(range(10**13))", "while True: print('x' * 1000)"])
def test_a_job_that_never_yields_is_killed(yard, body):
    assert yard.run(yard.load(job(body)), timeout=0.1, grace=0.1).status == "timeout"


def test_an_async_job_gets_to_clean_up(yard):
    code = yard.load("""
        import asyncio

        class Job(BaseJob):
            async def run(self, ctx):
                try:
                    print("ready")
                    await asyncio.sleep(600)
                finally:
                    await asyncio.sleep(0)
                    print("cleaned up")
    """)
    run_id = yard.submit(code, grace=1.2)
    yard.await_log(run_id, "ready")
    yard.fleet.cancel(run_id, "stop")
    assert (yard.ended(run_id).status, yard.log(run_id)) == ("cancelled", "ready\ncleaned up\n")


@pytest.mark.parametrize(
    "leave",
    [
        "os.system('(while true; do echo noise; sleep 0.01; done) & echo pid $!')",
        "threading.Thread(target=lambda: [print('noise') or time.sleep(0.01) for _ in range(10**5)]).start()",
    ],
)
def test_what_a_run_leaves_behind_holds_up_nothing_and_writes_into_no_other_log(yard, leave):
    code = yard.load(job(f"{leave} if ctx.settings else time.sleep(0.1)"))
    first = yard.run(code, settings={"leave": True}, grace=600)
    assert first.status == "ok"
    assert yard.log(yard.run(code).run_id) == ""
    pids = printed_pids(yard.log(first.run_id)) + yard.pids(code)
    yard.fleet.retire(code).result(30)
    assert not any(map(is_alive, pids))


def test_a_background_child_gets_the_grace_to_finish(yard):
    code = yard.load(job("os.system('(sleep 0.2; touch sent) &')"))
    yard.run(code, grace=600)
    wait_for((code.data_dir / "sent").exists)


def test_what_setup_started_stays_and_so_do_idle_thread_pools(yard):
    code = yard.load("""
        from concurrent.futures import ThreadPoolExecutor

        class Job(BaseJob):
            def setup(self):
                self.helper = subprocess.Popen(["sleep", "600"])
                self.pool = ThreadPoolExecutor()
                threading.Thread(target=time.sleep, args=[600]).start()

            def run(self, ctx):
                pid = self.pool.submit(os.getpid).result()
                time.sleep(0.05)
                return [pid, self.helper.pid, self.helper.poll()]
    """)
    first = yard.value(code)
    assert yard.value(code) == first
    yard.fleet.retire(code).result(30)
    assert not is_alive(first[1])


LIFECYCLE = """
    class Job(BaseJob):
        def note(self, step):
            with open("steps", "a") as steps:
                print(step, file=steps)
            exec(os.environ.get(step.upper(), ""))

        def setup(self):
            self.note("setup")

        def run(self, ctx):
            self.note("run")

        def teardown(self):
            self.note("teardown")
"""


def test_setup_comes_once_and_teardown_after_the_orders_in_hand(yard):
    yard.configure(max_runs=1)
    code = yard.load(LIFECYCLE)
    yard.fleet.submit([yard.order(code) for _ in range(3)])
    yard.fleet.retire(code).result(30)
    assert (code.data_dir / "steps").read_text().split() == ["setup", "run", "run", "run", "teardown"]
    assert not yard.pids(code)
    assert "is not loaded" in yard.run(code).message


def test_a_setup_that_raises_fails_the_run_and_is_tried_again(yard):
    code = yard.load(LIFECYCLE)
    pids = yard.pids(code)
    failed = yard.run(code, env={"SETUP": "raise OSError('no database')"})
    assert (failed.status, failed.started_at) == ("exception", None)
    assert "OSError: no database" in failed.message
    assert yard.run(code).status == "ok"
    assert yard.pids(code) == pids


def test_a_setup_that_hangs_is_bounded_even_with_no_timeout(yard):
    code = yard.load(LIFECYCLE)
    yard.configure(load_timeout="200ms")
    run_id = yard.submit(code, env={"SETUP": "time.sleep(600)"}, grace=0.1)
    yard.fleet.retire(code).exception(30)
    assert yard.ended(run_id).status == "timeout"
    assert "setup did not finish within 200ms" in yard.ended(run_id).message


@pytest.mark.parametrize(
    ("teardown", "limit", "cause"),
    [
        ("raise OSError('tok' + 'en1')", "30s", r"jobs.py, line 6: OSError: \*\*\*"),
        ("time.sleep(600)", "200ms", "hung at jobs.py, line 6"),
    ],
)
def test_a_failed_teardown_is_shown_and_the_pool_still_ends(yard, caplog, teardown, limit, cause):
    code = yard.load(LIFECYCLE)
    yard.run(code, env={"TEARDOWN": teardown}, secrets=("token1",))
    yard.configure(load_timeout=limit)
    with pytest.raises(Refused, match=cause):
        yard.fleet.retire(code).result(30)
    assert any("teardown" in r.message and r.name == "jobyard.workers" for r in caplog.records)
    assert not yard.pids(code)


def test_closing_cancels_tears_down_and_leaves_nothing(new_yard, portable):
    yard = new_yard(portable, max_runs=1)
    code = yard.load(sleeper() + "    def teardown(self): open('torn down', 'w')")
    running, waiting = yard.submit(code), yard.submit(code)
    pids = printed_pids(yard.await_log(running, "\n"))
    yard.fleet.close()
    late = yard.submit(code)
    assert [yard.ended(run_id).status for run_id in (running, waiting, late)] == ["cancelled"] * 3
    assert (code.data_dir / "torn down").exists()
    assert not any(map(is_alive, pids))
    with pytest.raises(Refused, match="shutting down"):
        yard.load(job("pass"))
