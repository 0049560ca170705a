import pytest

allowed_paths = pytest.importorskip(
    "jobyard_runner.linux.allowed_paths", reason="needs Linux", exc_type=ImportError
)


def test_what_only_the_hosts_account_may_read_counts_as_private(tmp_path):
    for name, mode in [("service", 0o755), ("keys", 0o700)]:
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(mode)
    for name, mode in [("hosts", 0o644), ("service/password", 0o640), ("keys/key", 0o644)]:
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    found = set(allowed_paths.private_entries(str(tmp_path)))
    assert found == {str(tmp_path / "service/password"), str(tmp_path / "keys")}
