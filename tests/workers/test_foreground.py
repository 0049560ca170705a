import os
from contextlib import contextmanager

import pytest

from jobyard.model.host_limits import Limits
from jobyard.workers import run_in_foreground
from jobyard_runner.protocol import Inputs, UpstreamMessage
from tests.workers.harness import job


@pytest.fixture
def harness(new_harness):
    return new_harness(portable=True)


@contextmanager
def typing(text):
    reader, writer = os.pipe()
    os.write(writer, text.encode())
    os.close(writer)
    original = os.dup(0)
    os.dup2(reader, 0)
    try:
        yield
    finally:
        os.dup2(original, 0)
        os.close(original)
        os.close(reader)


def test_a_debugger_works_and_the_result_comes_back(harness, capfd):
    source = job("ctx.log.info('before')\nbreakpoint()\nreturn Result.warning(value=ctx.settings)")
    pool_spec = harness.pool_spec(source + "    def teardown(self): print('torn down')")
    with typing("p ctx.settings['n'] * 2\nctx.state['seen'] = 1\ncontinue\n"):
        result = run_in_foreground(harness.request(pool_spec, settings={"n": 21}), Limits())
    assert (result.status, result.value, result.state) == ("warning", '{"n": 21}', '{"seen": 1}')
    printed = capfd.readouterr()
    assert "(Pdb) 42" in printed.out
    assert "torn down" in printed.out
    assert printed.err.count("before") == 1


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [("def (", "exception", "jobs.py, line 2: SyntaxError"), (job("os._exit(3)"), "crashed", "code 3")],
)
def test_failures_give_results_too(harness, source, status, message):
    result = run_in_foreground(harness.request(harness.pool_spec(source)), Limits())
    assert (result.status, message in result.message) == (status, True)


def test_a_run_has_its_inputs_and_may_attach_within_the_limit(harness, capfd):
    source = job("""
        ctx.attach(__file__)
        print(ctx.payload, ctx.item, ctx.upstream['a'].value)
        ctx.attach(sys.executable, 'large')
    """)
    inputs = Inputs(1, "p", '"given"', {"p.a": UpstreamMessage("ok", "", "[1]")}, {})
    request = harness.request(harness.pool_spec(source), item="0", inputs=inputs)
    result = run_in_foreground(request, Limits(max_files_size="1000B"))
    printed = capfd.readouterr()
    assert "given 0 [1]" in printed.out and "attached jobs.py" in printed.err
    assert (result.status, "max_files_size" in result.message) == ("exception", True)
