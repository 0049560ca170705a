"""The host trusts nothing that a worker says."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobyard.model.run_status import ACTIVE, Status
from jobyard.model.worker_events import RunResult
from jobyard.workers.output.secret_masking import Masker
from jobyard.workers.output.validation import MALFORMED, fill_in
from jobyard_runner.protocol import ResultMessage
from tests.workers.harness import job

MISBEHAVE = job("""
    frame = sys._getframe()
    while not hasattr(frame.f_locals.get('self'), '_link'):
        frame = frame.f_back
    worker = frame.f_locals['self']
    link = worker._link
    exec(ctx.settings['code'])
""")
REPORT = ResultMessage("ok", "m", "d", 1, "1", '{"n": 1}', "{}", ["a.B"])._asdict()
JUNK = [None, True, -1, 0, 2**70, 1.5, 1e308, "", "ok", "lost", "\0\udc80", "NaN", '{"a": 1}', [], {}, [[]]]


def assert_storable(ended):
    assert ended.status not in ACTIVE
    texts = [ended.message, ended.detail, *ended.exception_types]
    for text in filter(None, [ended.value, ended.metrics, ended.state]):
        json.dumps(json.loads(text), allow_nan=False)
        texts.append(text)
    assert b"\0" not in "".join(texts).encode()
    assert all(n is None or abs(n) <= 2**63 for n in (ended.code, ended.started_at, ended.finished_at))


@pytest.mark.parametrize(
    "misdeed",
    [
        "link.send(b'\\x80\\x04 not JSON')",
        "link.send(b'[' * 60_000)",
        "link._socket.send_multipart([b'[\"look\"]'] * 1000)",
        "link.send(b'[\"done\"]')",
        "while True: link.send(b'[\"look\"]')",
        'link.record(b\'["ended",1,1,1,{"status":"lost"}]\\n\')',
        "os.ftruncate(link._journal, 2**40)",
    ],
)
def test_a_worker_that_breaks_the_protocol_is_killed(yard, misdeed):
    code = yard.load(MISBEHAVE)
    source = f"open('runs', 'a').write('x')\n{misdeed}\nlink.send(b'[\"look\"]')\ntime.sleep(600)"
    ended = yard.run(code, settings={"code": source})
    assert (code.data_dir / "runs").read_text() == "x"
    assert (ended.status, "broke the protocol" in ended.message) == ("crashed", True)


def test_a_worker_cannot_report_for_another(yard):
    victim = yard.submit(yard.load(job("print('ready')\nctx.sleep(600)")))
    yard.await_log(victim, "ready")
    forgery = f"""
import zmq
link.send(b'["progress",{victim},0.5,"forged"]')
stranger = zmq.Context.instance().socket(zmq.DEALER)
stranger.connect(worker._hello.address)
stranger.send(b'["done"]')
link.record(b'["ended",1,1,1,null]\\n["taken",{victim},0]\\n["ended",1,1,1,null]\\n')
"""
    yard.run(yard.load(MISBEHAVE), settings={"code": forgery})
    yard.fleet.cancel(victim, "really")
    assert yard.ended(victim).message == "really"
    assert "forged" not in repr(yard.events[victim])


def test_whatever_workers_say_each_run_ends_once_and_the_fleet_goes_on(yard, caplog):
    chance = random.Random(7)
    code, bystander = yard.load(MISBEHAVE), yard.load(job("return 1"))

    def mutated(parts):
        return [chance.choice(JUNK) if chance.random() < 0.15 else part for part in parts]

    def statement(run_id):
        outcome = dict(zip(REPORT, mutated(REPORT.values()), strict=True))
        shapes = [["taken", run_id, 0], ["entered", 1], ["ended", 1, 1, 1, outcome], ["declined"], ["spent"]]
        shapes += [["answer", []], ["failed", "x"], ["progress", run_id, 0.5, "m"], ["done"], ["look"]]
        line = json.dumps(mutated(chance.choice(shapes)), separators=(",", ":")).encode()
        line = chance.choice([line] * 6 + [line[:-2], chance.randbytes(20), b"3", b'"ab"', b"{}"])
        return chance.choice([f"link.send({line!r})", f"link.record({line!r} + b'\\n')"])

    orders = [yard.order(code, timeout=30) for _ in range(12 if yard.portable else 60)]
    for order in orders:
        order.settings = {"code": "\n".join(statement(order.run_id) for _ in range(chance.randint(1, 3)))}
    yard.configure(max_runs=2)
    yard.fleet.submit(orders)
    assert yard.value(bystander) == 1
    for order in orders:
        assert_storable(yard.ended(order.run_id))
    yard.fleet.retire(code).exception(60)
    assert not [record for record in caplog.records if record.exc_info]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.sampled_from(list(REPORT)),
    st.sampled_from(JUNK) | st.text() | st.from_regex(r'\A[\[\]{}",:1eN9.-]{1,9}\Z'),
)
def test_an_outcome_is_refused_or_fit_to_store(field, junk):
    ended = RunResult(1, Status.OK, 1)
    try:
        fill_in(ended, REPORT | {field: junk}, Masker(), 100)
    except MALFORMED:
        return
    assert_storable(ended)
    assert ended.status == "ok"
