"""Each default limit, tried on a host that has no memory to spare for it."""

import sys
import zipfile

import psutil
import pytest

from tests.support.archives import make_zip
from tests.support.hosts import job_source, plugin_zip
from tests.support.waiting import wait_for

MIB = 2**20
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap another process's memory")


@pytest.fixture(scope="module")
def host(shared_host):
    process = psutil.Process(shared_host.process.pid)
    shared_host.upload(plugin_zip("p", "return eval(ctx.settings['do'])"))
    # Threads' stacks count towards this too, so about 150 MiB is left for data.
    cap = process.memory_info().data + 220 * MIB
    process.rlimit(psutil.RLIMIT_DATA, (cap, psutil.RLIM_INFINITY))
    yield shared_host
    assert shared_host.health() == 200 and "MemoryError" not in shared_host.output


def test_an_archive_that_goes_on_and_on(host):
    def form():
        yield b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.zip"\r\n\r\n'
        yield from (bytes(MIB) for _ in range(257))

    reply = host.request(
        "POST", "/plugins", 413, data=form(), headers={"Content-Type": "multipart/form-data; boundary=x"}
    )
    assert "256MiB" in reply.text


def test_an_archive_that_unpacks_to_too_much(host, tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb:
        bomb.writestr("jobs.py", job_source())
        with bomb.open("zeros", "w") as zeros:
            for _ in range(1025):
                zeros.write(bytes(MIB))
    assert "1GiB" in host.upload((tmp_path / "bomb.zip").read_bytes(), expect=413)["detail"]


def test_an_archive_of_too_many_files(host):
    archive = make_zip(dict.fromkeys(map(str, range(50_001)), ""), zipfile.ZIP_STORED)
    assert "50,000" in host.upload(archive, expect=413)["detail"]


@pytest.mark.parametrize("body", [bytes(MIB + 1), iter([bytes(MIB)] * 300)], ids=["announced", "chunked"])
def test_a_json_body(host, body):
    assert "max_body" in host.request("POST", "/jobs", 413, data=body).text


@pytest.mark.parametrize(
    ("what", "code"),
    [
        ("value", "'x' * 300_000_000"),
        ("detail", "Result.ok(detail='x' * 300_000_000)"),
        ("state", "ctx.state.update(x='x' * 300_000_000)"),
    ],
    ids=lambda text: text[:6],
)
def test_what_a_run_hands_back(host, what, code):
    run = host.run("p.job", settings={"do": code})
    assert what in run["message"] + run["detail"] and "1MiB" in (run["message"] + run["detail"]).replace(
        " ", ""
    )
    assert len(str(run)) < 2 * MIB


def test_a_log(host):
    run = host.run("p.job", settings={"do": "os.system('echo first; yes | head -c 300000000; echo last')"})
    log = host.log(run)
    assert run["status"] == "ok" and len(log) <= 10 * MIB
    assert log.startswith("first\n") and log.endswith("last\n") and "max_log" in log


def test_runs_at_once(host):
    # Portable mode has a thread for each worker, and their stacks would count.
    psutil.Process(host.process.pid).rlimit(psutil.RLIMIT_DATA, (psutil.RLIM_INFINITY,) * 2)
    host.upload(plugin_zip("many", "while not os.path.exists('go'): time.sleep(0.2)", shards=70))
    host.run("many.job", wait=False)
    host.wait_for_runs("many.job", 64, "running")
    wait_for(
        lambda: (
            [run["message"] for run in host.runs("many.job", status="queued")]
            == ["waiting for a free place"] * 6
        )
    )
    (host.data_dir("many") / "go").touch()
    host.wait_for_runs("many.job", 70)
