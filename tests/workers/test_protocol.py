"""The host trusts nothing that a worker says."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobyard.model.run_status import ACTIVE, Status
from jobyard.model.worker_events import RunResult
from jobyard.workers.output.secret_masking import Masker
from jobyard.workers.output.validation import MALFORMED, apply_outcome
from jobyard_runner.protocol import ResultMessage
from tests.workers.harness import job

MISBEHAVE = job("""
    frame = sys._getframe()
    while not hasattr(frame.f_locals.get('self'), '_host'):
        frame = frame.f_back
    worker = frame.f_locals['self']
    host = worker._host
    exec(ctx.settings['code'])
""")
REPORT = ResultMessage("ok", "m", "d", 1, "1", '{"n": 1}', "{}", ["a.B"])._asdict()
JUNK = [None, True, -1, 0, 2**70, 1.5, 1e308, "", "ok", "lost", "\0\udc80", "NaN", '{"a": 1}', [], {}, [[]]]


def assert_storable(result):
    assert result.status not in ACTIVE
    texts = [result.message, result.detail, *result.exception_types]
    for text in filter(None, [result.value, result.metrics, result.state]):
        json.dumps(json.loads(text), allow_nan=False)
        texts.append(text)
    assert b"\0" not in "".join(texts).encode()
    assert all(n is None or abs(n) <= 2**63 for n in (result.code, result.started_at, result.finished_at))


@pytest.mark.parametrize(
    "violation",
    [
        "host.send(b'\\x80\\x04 not JSON')",
        "host.send(b'[' * 60_000)",
        "host._socket.send_multipart([b'[\"read_journal\"]'] * 1000)",
        "host.send(b'[\"done\"]')",
        "while True: host.send(b'[\"read_journal\"]')",
        'host.record(b\'["finished",1,1,1,{"status":"lost"}]\\n\')',
        "os.ftruncate(host._journal, 2**40)",
    ],
)
def test_a_worker_that_breaks_the_protocol_is_killed(harness, violation):
    pool_spec = harness.load(MISBEHAVE)
    source = f"open('runs', 'a').write('x')\n{violation}\nhost.send(b'[\"read_journal\"]')\ntime.sleep(600)"
    result = harness.run(pool_spec, settings={"code": source})
    assert (pool_spec.data_dir / "runs").read_text() == "x"
    assert (result.status, "broke the protocol" in result.message) == ("crashed", True)


def test_a_worker_cannot_report_for_another(harness):
    victim = harness.submit(harness.load(job("print('ready')\nctx.sleep(600)")))
    harness.await_log(victim, "ready")
    forgery = f"""
import zmq
host.send(b'["progress",{victim},0.5,"forged"]')
stranger = zmq.Context.instance().socket(zmq.DEALER)
stranger.connect(worker._handshake.address)
stranger.send(b'["done"]')
host.record(b'["finished",1,1,1,null]\\n["taken",{victim},0]\\n["finished",1,1,1,null]\\n')
"""
    assert harness.run(harness.load(MISBEHAVE), settings={"code": forgery}).status != "exception"
    harness.fleet.cancel(victim, "really")
    assert harness.result(victim).message == "really"
    assert "forged" not in repr(harness.events[victim])


def test_whatever_workers_say_each_run_ends_once_and_the_fleet_goes_on(harness, caplog):
    chance = random.Random(7)
    pool_spec, bystander = harness.load(MISBEHAVE), harness.load(job("return 1"))

    def mutated(parts):
        return [chance.choice(JUNK) if chance.random() < 0.15 else part for part in parts]

    def statement(run_id):
        outcome = dict(zip(REPORT, mutated(REPORT.values()), strict=True))
        shapes = [
            ["taken", run_id, 0],
            ["started", 1],
            ["finished", 1, 1, 1, outcome],
            ["declined"],
            ["unusable"],
        ]
        shapes += [
            ["reply", []],
            ["load_failed", "x"],
            ["progress", run_id, 0.5, "m"],
            ["done"],
            ["read_journal"],
        ]
        line = json.dumps(mutated(chance.choice(shapes)), separators=(",", ":")).encode()
        line = chance.choice([line] * 6 + [line[:-2], chance.randbytes(20), b"3", b'"ab"', b"{}"])
        return chance.choice([f"host.send({line!r})", f"host.record({line!r} + b'\\n')"])

    requests = [harness.request(pool_spec, timeout=30) for _ in range(12 if harness.portable else 60)]
    for request in requests:
        request.settings = {"code": "\n".join(statement(request.run_id) for _ in range(chance.randint(1, 3)))}
    harness.configure(max_runs=2)
    harness.fleet.submit(requests)
    assert harness.value(bystander) == 1
    for request in requests:
        assert_storable(harness.result(request.run_id))
    harness.fleet.retire(pool_spec).exception(60)
    assert not [record for record in caplog.records if record.exc_info]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.sampled_from(list(REPORT)),
    st.sampled_from(JUNK) | st.text() | st.from_regex(r'\A[\[\]{}",:1eN9.-]{1,9}\Z'),
)
def test_an_outcome_is_refused_or_safe_to_store(field, junk):
    result = RunResult(1, Status.OK, 1)
    try:
        apply_outcome(result, REPORT | {field: junk}, Masker(), 100)
    except MALFORMED:
        return
    assert_storable(result)
    assert result.status == "ok"
