"""What confined code can and cannot do. Every target is a file, socket or process of the test's own."""

import os
import shutil
import socket
import stat
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from jobyard.model.errors import Refused
from tests.workers.harness import FleetHarness, job

ATTEMPT = "import resource, shutil, socket\n" + job("""
    try:
        exec(ctx.settings['code'], globals() | {'ctx': ctx})
    except OSError as error:
        return os.strerror(error.errno)
    return 'allowed'
""")
DENIED = ("Permission denied", "Operation not permitted", "Operation not supported")


@pytest.fixture(scope="module")
def walled(tmp_path_factory):
    yard = FleetHarness(tmp_path_factory.mktemp("shared") / "home", pass_env=["*"])
    try:
        if yard.fleet.confinement.startswith("none"):
            pytest.skip(f"confinement is {yard.fleet.confinement}")
        yield yard
    finally:
        yard.fleet.close()


def attempts(yard, **fields):
    code = yard.load(ATTEMPT, **{"confined": True} | fields)
    return code, lambda source: yard.value(code, settings={"code": source})


def guarded(yard, what):
    if what in yard.fleet.confinement.partition("too old")[2]:
        pytest.skip(f"this kernel does not guard {what}")


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("planted")
    return str(path)


def test_it_cannot_touch_the_home_or_another_groups_files(walled):
    other, unconfined = attempts(walled, confined=False)
    own, attempt = attempts(walled)
    files = [
        walled.home / "state/admin.token",
        walled.home / "jobyard.toml",
        other.data_dir / "f",
        other.root / "f",
    ]
    for path in map(plant, files):
        before = os.stat(path)
        for source in [
            f"open({path!r})",
            f"open({path!r}, 'a')",
            f"os.listdir(os.path.dirname({path!r}))",
            f"os.remove({path!r})",
            f"os.truncate({path!r}, 0)",
            f"os.chmod({path!r}, 0o777)",
            f"os.chown({path!r}, os.getuid(), -1)",
            f"os.utime({path!r}, (0, 0))",
            f"os.setxattr({path!r}, 'user.a', b'')",
            f"os.symlink({path!r}, str(ctx.run_id)); open(str(ctx.run_id))",
            f"os.symlink({path!r}, str(ctx.run_id)); os.chmod(str(ctx.run_id), 0o777)",
        ]:
            assert attempt(source) in DENIED, source
        assert attempt(f"os.link({path!r}, 'hard')") != "allowed"
        assert attempt(f"assert subprocess.run(['cat', {path!r}]).returncode") == "allowed"
        assert os.stat(path).st_ctime_ns == before.st_ctime_ns
        assert unconfined(f"open({path!r})") == "allowed"
    assert attempt("open(ctx.plugin_dir / 'jobs.py', 'a')") in DENIED
    assert attempt("os.chmod(os.open(ctx.plugin_dir / 'jobs.py', os.O_RDONLY), 0o777)") in DENIED
    assert attempt(f"open({str(own.root / 'jobs.py')!r})") == "allowed"


def test_it_is_confined_from_its_first_import_with_dependencies_too(walled, tmp_path):
    token = plant(walled.home / "state/admin.token")
    for site_packages in (None, tmp_path):
        with pytest.raises(Refused, match="line 2: PermissionError"):
            walled.load(f"open({token!r})", confined=True, site_packages=site_packages)


def test_it_can_do_its_own_work(walled):
    _, attempt = attempts(walled)
    with socket.create_server(("127.0.0.1", 0)) as server:
        for source in [
            f"socket.create_connection(('localhost', {server.getsockname()[1]}))",
            "shutil.copy2(ctx.plugin_dir / 'jobs.py', 'copy'); os.chmod('copy', 0o750)\n"
            "os.utime('copy', (5, 7))\n"
            "assert (os.stat('copy').st_mode & 0o777, os.stat('copy').st_mtime) == (0o750, 7)",
            "assert not os.system('mkdir d && cp -p copy d && touch d/x >/dev/null')",
            "assert not os.system('tar cf t d && tar xf t')",
            "import tempfile; shutil.move(tempfile.mkstemp()[1], 'moved')",
            "import multiprocessing\nwith multiprocessing.Pool(1) as pool: pool.map(abs, [1])",
            "subprocess.run([sys.executable, '-c', 'import ssl, requests, jobyard_sdk'], check=True)",
            "child = subprocess.Popen(['sleep', '600']); os.setpriority(0, child.pid, 19)\n"
            "child.kill(); child.wait()",
            "import psutil, pwd; psutil.virtual_memory(); pwd.getpwuid(0)",
            "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))",
        ]:
            assert attempt(source) == "allowed", source


def test_it_has_no_capabilities_and_only_the_common_variables(walled, monkeypatch):
    monkeypatch.setenv("CLOUD_KEY", "planted")
    code = walled.load(job("return [open('/proc/self/status').read(), dict(os.environ)]"), confined=True)
    status, environment = walled.value(code)
    assert "CapPrm:\t0000000000000000" in status
    assert "NoNewPrivs:\t1" in status
    assert "CLOUD_KEY" not in environment


def test_it_cannot_look_into_or_hamper_other_processes(walled):
    neighbour, _ = attempts(walled)
    _, attempt = attempts(walled)
    [worker] = walled.pids(neighbour)
    for pid in (os.getpid(), psutil.Process(worker).ppid(), worker):
        for source in [
            f"open('/proc/{pid}/environ').read()",
            f"open('/proc/{pid}/mem')",
            f"open('/proc/{pid}/fd/3')",
            f"resource.prlimit({pid}, resource.RLIMIT_CORE, resource.getrlimit(resource.RLIMIT_CORE))",
            f"os.setpriority(os.PRIO_PROCESS, {pid}, os.getpriority(os.PRIO_PROCESS, {pid}))",
            f"os.sched_setaffinity({pid}, os.sched_getaffinity(0))",
        ]:
            assert attempt(source) in DENIED, source
        guarded(walled, "signals")
        assert attempt(f"os.kill({pid}, 0)") in DENIED


@pytest.mark.parametrize("kind", ["abstract", "named"])
def test_it_cannot_connect_to_unix_sockets(walled, kind):
    guarded(walled, f"{kind} unix sockets")
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        address = f"\0{folder}" if kind == "abstract" else f"{folder}/socket"
        server.bind(address)
        server.listen()
        connect = f"socket.socket(socket.AF_UNIX).connect({address!r})"
        assert attempts(walled)[1](connect) in DENIED
        assert attempts(walled, confined=False)[1](connect) == "allowed"


def test_it_inherits_no_secret_or_identity_of_another_worker(walled):
    secret = os.urandom(12).hex()
    neighbour = walled.load(job("os.chmod('.', 0o700)\ntime.sleep(0.1)\nreturn ctx.settings"), confined=True)
    walled.run(neighbour, settings={"password": secret}, env={"KEY": secret}, exclusive=True)
    identities = [identity.decode() for identity in walled.fleet._services.channel.listeners]
    scan = """
        found = set()
        with open('/proc/self/mem', 'rb', 0) as memory:
            for line in open('/proc/self/maps').read().splitlines():
                start, end = (int(address, 16) for address in line.split()[0].split('-'))
                if line.split()[1].startswith('rw'):
                    memory.seek(start)
                    data = memory.read(end - start)
                    found |= {b + a for a, b in ctx.settings['halves']
                              if __import__('re').search(f'{a}(?:{b})'.encode(), data)}
        return list(found)
    """
    halves = [[text[:12], text[12:]] for text in (secret, identities[-1], "jobyard-worker")]
    code = walled.load(job(scan), confined=True)
    assert walled.value(code, settings={"halves": halves}) == ["erjobyard-work"]


def test_grants_reach_around_the_home_and_other_temp_folders_but_not_into_them(walled, tmp_path):
    shared = walled.home.parent
    token, report = plant(walled.home / "state/admin.token"), plant(shared / "exports/report")
    (shared / "shortcut").symlink_to(walled.home)
    neighbour = walled.load(job("import tempfile\nreturn tempfile.mkstemp()[1]"), confined=True)
    theirs = walled.value(neighbour)
    _, attempt = attempts(walled, read=(shared, walled.home, Path(theirs).parents[1]), write=(tmp_path,))
    assert attempt(f"open({report!r}); open({str(tmp_path / 'new')!r}, 'w')") == "allowed"
    for source in [f"open({report!r}, 'a')", f"open({token!r})", f"open({theirs!r})"]:
        assert attempt(source) in DENIED, source


def test_a_home_that_holds_python_is_still_hidden(new_yard, walled, tmp_path):
    yard = new_yard(home=Path(sys.prefix).parent)
    yard.home = tmp_path  # releases go here: the fleet's home is only looked at
    _, attempt = attempts(yard)
    assert attempt("import csv, zmq.utils.z85") == "allowed"
    assert attempt(f"os.listdir({str(Path(sys.prefix).parent)!r})") in DENIED


def test_a_home_inside_a_system_folder_is_hidden(new_yard, walled):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yard = new_yard(home=Path(folder, "home"))
        token, beside = plant(yard.home / "state/admin.token"), plant(Path(folder, "beside"))
        _, attempt = attempts(yard)
        assert attempt(f"open({beside!r}); open('own', 'w')") == "allowed"
        assert attempt(f"open({token!r})") in DENIED


def test_folders_that_were_deleted_and_made_again_are_usable(walled):
    code, attempt = attempts(walled)
    work = "import tempfile; open('where', 'w').write(os.path.dirname(tempfile.mkstemp()[1]))"
    assert attempt(work) == "allowed"
    shutil.rmtree((code.data_dir / "where").read_text())
    assert attempt(work) == "allowed"
    shutil.rmtree(code.data_dir)
    code.data_dir.mkdir()
    assert attempt(work) == "allowed"


def test_it_can_be_cancelled_and_cannot_make_a_setuid_program(walled):
    code = walled.load(
        job("open('x', 'w')\nos.chmod('x', 0o4755)\nprint('ready')\nos.system('sleep 600')"), confined=True
    )
    run_id = walled.submit(code)
    walled.await_log(run_id, "ready")
    walled.fleet.cancel(run_id, "enough")
    assert walled.ended(run_id).status == "cancelled"
    assert stat.S_IMODE((code.data_dir / "x").stat().st_mode) == 0o755


def test_portable_mode_refuses_confined_code(new_yard, monkeypatch):
    monkeypatch.setenv("JOBYARD_PORTABLE", "1")
    yard = new_yard(portable=None)
    assert yard.fleet.confinement.startswith("none")
    with pytest.raises(Refused, match="must run confined"):
        yard.load(job("pass"), confined=True)
