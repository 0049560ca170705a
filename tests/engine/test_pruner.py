from jobyard.engine.pruner import Pruner
from jobyard.operations import releases


def pruned_to(yard, limits):
    yard.configure(f"[host]\n{limits}")
    Pruner(yard.store, yard.services.config).prune()
    return yard.runs()


def test_history_is_cut_by_count_and_by_age_but_the_last_runs_always_stay(yard):
    yard.upload("print('a line')", shards=300)
    yard.run()
    yard.settle()
    everything = yard.runs()
    assert pruned_to(yard, "") == everything
    assert pruned_to(yard, "keep_runs = 50") == everything[-100:]
    assert pruned_to(yard, "keep_runs = 50\nkeep_last_runs = 5") == everything[-50:]
    yard.clock.now = everything[-1].finished_at
    yard.tick(91 * 86_400)
    assert pruned_to(yard, "keep_last_runs = 5") == everything[-5:]
    with yard.store.read() as tx:
        assert [bool(tx.history.log(run.id)) for run in everything] == [False] * 295 + [True] * 5


def test_old_releases_go_and_then_their_archives(yard):
    yard.configure("[host]\nkeep_releases = 3")
    digests = []
    for version in range(5):
        digests.append(yard.upload(version=str(version)).release)
        yard.tick(3600)
    assert [release.version for release in yard.do(releases.list_releases, "p")] == ["4", "3", "2"]
    pruned_to(yard, "keep_releases = 3")
    with yard.store.read() as tx:
        assert [bool(tx.plugins.chunk(digest, 0)) for digest in digests] == [False, False, True, True, True]
