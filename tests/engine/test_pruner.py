from jobyard.engine.pruner import Pruner
from jobyard.operations.plugins import releases


def pruned_to(engine, limits):
    engine.configure(f"[host]\n{limits}")
    Pruner(engine.store, engine.services.config).prune()
    return engine.runs()


def test_history_is_cut_by_count_and_by_age_but_the_last_runs_always_stay(engine):
    engine.upload("print('a line')", shards=300)
    engine.run()
    engine.wait_until_idle()
    everything = engine.runs()
    assert pruned_to(engine, "") == everything
    assert pruned_to(engine, "keep_runs = 50") == everything[-100:]
    assert pruned_to(engine, "keep_runs = 50\nkeep_last_runs = 5") == everything[-50:]
    engine.clock.now = everything[-1].finished_at
    engine.tick(91 * 86_400)
    assert pruned_to(engine, "keep_last_runs = 5") == everything[-5:]
    with engine.store.read() as tx:
        assert [bool(tx.history.log(run.id)) for run in everything] == [False] * 295 + [True] * 5


def test_old_releases_go_and_then_their_archives(engine):
    engine.configure("[host]\nkeep_releases = 3")
    digests = []
    for version in range(5):
        digests.append(engine.upload(version=str(version)).release)
        engine.tick(3600)
    assert [release.version for release in engine.do(releases.list_releases, "p")] == ["4", "3", "2"]
    pruned_to(engine, "keep_releases = 3")
    with engine.store.read() as tx:
        assert [bool(tx.plugins.chunk(digest, 0)) for digest in digests] == [False, False, True, True, True]
