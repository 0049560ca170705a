"""A commit whose answer is lost."""

from contextlib import contextmanager

import pytest

from jobyard.model.errors import Unavailable
from tests.support.waiting import wait_for


@pytest.mark.parametrize("happened", [True, False], ids=["committed", "rolled back"])
def test_every_run_happens_once_though_each_other_commit_seems_to_fail(yard, monkeypatch, happened):
    monkeypatch.setattr("jobyard.engine.loop._RETRY_AFTER_ERROR", 0)
    yard.upload(
        "print('said'); open('ran', 'a').write(f'{ctx.shard} ')\nreturn ctx.attempt > 1",
        shards=3,
        retry={"delay": "0s"},
    )
    write, seen = yard.store.write, set()

    @contextmanager
    def doubtful():
        with write() as tx:
            yield tx
            standing = tuple((run.id, run.status, run.host) for run in tx.history.page(None, limit=99))
            fails = standing not in seen
            seen.add(standing)
            if fails and not happened:
                raise Unavailable("the connection was lost")
        if fails:
            raise Unavailable("the connection was lost")

    yard.run()
    monkeypatch.setattr(yard.store, "write", doubtful)
    wait_for(lambda: [run.status for run in yard.runs()].count("ok") == 3)
    yard.settle()
    assert len(yard.runs()) == 6
    assert sorted((yard.home.data / "default" / "p" / "ran").read_text().split()) == list("001122")
    with yard.store.read() as tx:
        assert {tx.history.log(run.id) for run in yard.runs()} == {b"said\n"}
