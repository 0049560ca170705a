"""What a job returns, raises or does to its process, and how the run ends."""

import json

import pytest

from jobyard.model.timestamps import wall_clock
from jobyard.model.worker_events import RunProgress, RunStarted
from tests.support.waiting import wait_for
from tests.workers.harness import job

EVALUATE = "import ctypes, datetime, decimal\n" + job("return eval(ctx.settings['code'])")


def test_each_way_to_end_gets_its_status_and_the_next_run_works(yard):
    code = yard.load(EVALUATE)
    for source, status, message in [
        ("None", "ok", ""),
        ("False", "critical", "returned False"),
        ("Result.warning('slow')", "warning", "slow"),
        ("1 / 0", "exception", "ZeroDivisionError: division by zero"),
        ("sys.exit(0)", "ok", ""),
        ("sys.exit(3)", "exception", "sys.exit(3)"),
        ("exit(3)", "exception", "sys.exit(3)"),
        ("os._exit(0)", "crashed", "exited with code 0"),
        ("ctypes.string_at(0)", "crashed", "SIGSEGV"),
        ("open(os.devnull)", "exception", "the value could not be stored: TextIOWrapper"),
        ("float('nan')", "exception", "the value could not be stored"),
        ("'x' * 50 * 2**20", "exception", "max_value, is 1MiB"),
        ("Result.ok(detail='x' * 2**21)", "exception", "the detail could not be stored"),
        ("ctx.state.update(a='x' * 2**21)", "exception", "ctx.state could not be stored"),
        ("Result.ok(code='E1')", "exception", "code must be an integer"),
        ("subprocess.run('cat') and input()", "exception", "EOFError"),
    ]:
        ended = yard.run(code, settings={"code": source})
        assert (ended.status, message in ended.message) == (status, True), (source, ended.message)
        assert ended.started_at <= ended.finished_at
        assert yard.value(code, settings={"code": "print('fine') or 1"}) == 1


def test_every_part_of_a_result_arrives(yard):
    code = yard.load(EVALUATE)
    before = wall_clock()
    source = (
        "Result.critical('m', detail='d', code=-7, value={'é': [1]}, metrics={'rows': decimal.Decimal(2)})"
    )
    ended = yard.run(code, settings={"code": source})
    assert (ended.status, ended.message, ended.detail, ended.code) == ("critical", "m", "d", -7)
    assert (json.loads(ended.value), json.loads(ended.metrics)) == ({"é": [1]}, {"rows": 2})
    assert before <= ended.started_at <= ended.finished_at <= wall_clock()
    dates = "[datetime.datetime(2027, 1, 2, 3, 4), decimal.Decimal('1.10')]"
    assert yard.value(code, settings={"code": dates}) == ["2027-01-02T03:04:00", "1.10"]
    assert len(yard.value(code, settings={"code": "'é' * 500_000"})) == 500_000


def test_text_is_fit_for_any_database(yard):
    source = r"Result.ok('a\0b\udc80', detail='\0', value={'\0': '\udc80'})"
    ended = yard.run(yard.load(EVALUATE), settings={"code": source})
    assert (ended.message, ended.detail) == ("a\ufffdb\ufffd", "\ufffd")
    assert json.loads(ended.value) == {"\ufffd": "\ufffd"}


def test_an_exception_comes_with_the_plugins_frames_and_its_bases(yard):
    ended = yard.run(yard.load(job("raise ConnectionResetError('x' * 3_000_000)")))
    assert 'jobs.py", line 4' in ended.detail
    assert "jobyard_runner" not in ended.detail
    assert ended.exception_types[:2] == ("builtins.ConnectionResetError", "builtins.ConnectionError")
    assert len(ended.detail) <= 2**20
    assert ended.message.endswith("x [cut]")


def test_a_crash_names_its_line(yard):
    ended = yard.run(yard.load(job("import ctypes\nctypes.string_at(0)")))
    assert ended.message == "the worker was killed by SIGSEGV (segmentation fault) at jobs.py, line 5"


def test_the_context_describes_the_run(yard):
    body = """
        return [ctx.job, ctx.run_id, ctx.attempt, ctx.shard, ctx.shards, ctx.scheduled_for, ctx.settings,
                ctx.data_dir, os.getcwd(), ctx.plugin_dir, ctx.cancelled]
    """
    code = yard.load(job(body))
    fields = {"attempt": 2, "shard": 1, "shards": 3, "timezone": "Asia/Tokyo", "scheduled_for": 1_000_001}
    ended = yard.run(code, job="a.b", settings={"x": 1}, **fields)
    expected = ["a.b", ended.run_id, 2, 1, 3, "1970-01-01T09:00:01.000001+09:00", {"x": 1}]
    assert json.loads(ended.value) == [
        *expected,
        str(code.data_dir),
        str(code.data_dir),
        str(code.root),
        False,
    ]


def test_state_comes_back_only_when_a_successful_run_changed_it(yard):
    code = yard.load(EVALUATE)

    def state_after(source):
        state = yard.run(code, state='{"n":   1}', settings={"code": source}).state
        return state and json.loads(state)

    assert state_after("ctx.state['n']") is None
    assert state_after("ctx.state.update(n=True)")["n"] is True
    assert state_after("ctx.state.clear()") == {}
    assert state_after("ctx.state.update(n=2) or Result.warning()") == {"n": 2}
    assert state_after("ctx.state.update(n=2) or Result.critical()") is None


def test_a_run_inherits_nothing_from_the_one_before(yard):
    code = yard.load(
        job("""
            seen = [os.getcwd(), os.environ.get('A'), os.environ.get('B'), os.umask(0o777), time.tzname[0]]
            print('visible')
            os.chdir('/')
            os.environ['A'] = os.environ['B'] = 'left over'
            sys.stdout = open(os.devnull, 'w')
            os.close(1)
            signal.alarm(1)
            return seen + [signal.alarm(1), os.getpid()]
        """)
    )
    first = yard.value(code)
    assert yard.value(code, job="other", env={"A": "own", "TZ": "JST-9"})[1:5] == [
        "own",
        None,
        first[3],
        "JST",
    ]
    assert yard.value(code, job="other", env={"B": "edited"})[1:5] == [None, "edited", *first[3:5]]
    ended = yard.run(code)
    assert json.loads(ended.value) == first
    assert yard.log(ended.run_id) == "visible\n"


def test_wrapping_standard_output_does_not_break_the_next_run(yard):
    code = yard.load(job("import io\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer)\nprint('wrapped')"))
    assert [yard.log(yard.run(code).run_id) for _ in range(2)] == ["wrapped\n"] * 2


def test_process_pools_event_loops_and_alarms_work_as_in_a_script(yard):
    code = yard.load("""
        import asyncio, multiprocessing

        def square(n):
            return n * n

        class Job(BaseJob):
            def run(self, ctx):
                rung = []
                signal.signal(signal.SIGALRM, lambda *_: rung.append(True))
                signal.setitimer(signal.ITIMER_REAL, 0.001)
                while not rung:
                    time.sleep(0.001)
                with multiprocessing.get_context(ctx.settings["how"]).Pool(1) as pool:
                    return [pool.map(square, [2, 3]), asyncio.run(asyncio.sleep(0, "slept"))]
    """)
    for how in ("fork", "spawn"):
        assert yard.value(code, settings={"how": how}) == [[4, 9], "slept"]


def test_a_forked_copy_that_returns_does_not_speak_for_the_worker(yard):
    code = yard.load(job("if pid := os.fork():\n    os.waitpid(pid, 0)\n    return 'parent'\nreturn 'child'"))
    assert [yard.value(code), yard.value(code)] == ["parent", "parent"]


def test_async_methods_share_one_loop(yard):
    code = yard.load("""
        import asyncio

        class Job(BaseJob):
            async def setup(self):
                self.loop = asyncio.get_running_loop()

            async def run(self, ctx):
                await asyncio.sleep(0)
                return self.loop is asyncio.get_running_loop()
    """)
    assert [yard.value(code), yard.value(code)] == [True, True]


def test_a_long_run_is_announced_and_its_latest_progress_arrives_while_it_runs(yard):
    code = yard.load(
        job("for n in range(1, 5001):\n    ctx.progress(n / 10_000, f'row {n}')\nctx.sleep(600)")
    )
    run_id = yard.submit(code)
    wait_for(lambda: RunProgress(run_id, 0.5, "row 5000") in yard.seen(run_id, RunProgress))
    assert len(yard.seen(run_id, RunProgress)) < 500
    yard.fleet.cancel(run_id, "enough")
    assert yard.events[run_id][0] == RunStarted(run_id, yard.ended(run_id).started_at)


def test_cpu_and_memory_are_those_of_the_run_with_its_children(yard):
    burn = "import time\nblock = b'x' * 100 * 2**20\nwhile time.process_time() < 0.15: pass\ntime.sleep(0.2)"
    code = yard.load(job(f"if ctx.settings: subprocess.run([sys.executable, '-c', {burn!r}])"))
    heavy, light = yard.run(code, settings={"burn": True}), yard.run(code)
    assert heavy.cpu_seconds > 0.1 > light.cpu_seconds
    assert heavy.peak_memory > 100 * 2**20 > light.peak_memory > 2**20


def test_a_brief_peak_of_memory_is_seen_and_not_blamed_on_the_next_run(yard):
    yard.needs_linux("a high-water mark that can be reset")
    code = yard.load(job("if ctx.settings: len(b'x' * 100 * 2**20)"))
    assert yard.run(code, settings={"big": True}).peak_memory > 100 * 2**20 > yard.run(code).peak_memory


@pytest.mark.parametrize("where", ["exec({!r})", "subprocess.run([sys.executable, '-c', {!r}])"])
def test_a_tree_past_its_memory_limit_is_killed(yard, where):
    code = yard.load(job(where.format("import time; block = b'x' * 120 * 2**20; time.sleep(600)")))
    ended = yard.run(code, memory=100 * 2**20)
    assert ended.status == "crashed"
    assert "past its limit of 100MiB" in ended.message
