"""Has a released jobyard store one of everything, and keeps that as test data.

It starts the jobyard of the Python that runs it. So check the release out, and from this project's root:

    git worktree add ../released COMMIT
    uv sync --project ../released
    ../released/.venv/bin/python -m tests.formats.make_homes tests/formats/v0002

Name the folder for the release's last migration; the tests find it by themselves. Never make a folder
again with later code. v0001 is from commit d1d638c. A folder holds:

    sqlite.tar.gz       a stopped host's home
    backup.tar.gz       what `jobyard backup` made of that home
    postgresql.tar.gz   another such home, with its database in dump.sql

Each home also has a facts.json: its tokens, and what the release's API said of its records. The keys and
passwords in them open nothing else. This machine's paths and name are replaced before anything is packed.
"""

import json
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import requests

from tests.formats.records import HOST_NAME, read_records, rewrite_sqlite
from tests.support.hosts import Api, Host, job_source, plugin_zip
from tests.support.postgres import Postgres
from tests.support.receivers import Webhook
from tests.support.waiting import wait_for

CONFIG = """\
[host]
timezone = "Europe/Berlin"
pass_env = ["FRAGILE_LOADS"]

[defaults]
timeout = "1h"

[jobs.from-file]
uses = "reports.echo"
schedule = "@every 30d"
settings = {{ word = "file" }}

[notifiers.oncall]
kind = "webhook"
url = "{url}"
headers = {{ X-Key = {{ secret = "hook-key" }} }}
"""

REPORTS = """
name = ctx.job.rpartition(".")[2]
print(f"{name}: shard {ctx.shard}, attempt {ctx.attempt}, naïve ✓")
if name in ("counter", "sharded"):
    ctx.state["count"] = ctx.state.get("count", 10 * ctx.shard) + 1
    return Result.ok("counted", value=ctx.state["count"], metrics={"rows": 1.5})
if name == "raises":
    raise ValueError("no such report")
if name == "retries" or (name == "overdue" and ctx.attempt == 1):
    return Result.critical("not yet")
if name == "failing" and not (ctx.data_dir / "mended").exists():
    return Result.critical("the ledger is off", code=7)
if name == "secret":
    return [ctx.settings["token"][::-1], os.environ["TOKEN"][::-1]]  # reversed, or it would be masked
if name == "notes":
    with (ctx.data_dir / "notes.txt").open("a") as file:
        file.write("a line\\n")
    return (ctx.data_dir / "notes.txt").read_text()
return ctx.settings.get("word")
"""
SECRET = {"secret": "warehouse"}
JOBS = {
    name: {} for name in ("counter", "raises", "failing", "notes", "late", "left", "right", "starter")
} | {
    "echo": {"settings": {"word": "manifest"}},
    "edited": {"settings": {"word": "manifest"}},
    "stopped": {"schedule": "@every 30d"},
    "sharded": {"shards": 2},
    "secret": {"settings": {"token": SECRET}, "env": {"TOKEN": SECRET}},
    "join": {"after": ["left", "right"]},
    # Not run by hand, since a restore cancels the manual runs that are queued.
    "retries": {"after": "starter", "retry": {"times": 2, "delay": "1d"}},
    "overdue": {"after": "starter", "retry": {"times": 2, "delay": "2m"}},
}


def add_people(host):
    host.post("/groups", {"name": "finance"})
    host.post("/groups", {"name": "ops", "trusted": True})
    host.post("/users", {"name": "ada", "password": "ada's password", "roles": {"finance": "maintainer"}})
    host.post("/users", {"name": "bob", "password": "bob's password", "roles": {"ops": "viewer"}})
    host.post("/users", {"name": "eve", "admin": True})
    bodies = {
        "ada": {"user": "ada", "expires_in": "90d"},
        "bob": {"user": "bob"},
        "parent": {"user": "eve"},
        "revoked": {"user": "eve"},
    }
    tokens = {name: host.post("/tokens", {"name": name} | body) for name, body in bodies.items()}
    host.delete(f"/tokens/{tokens['revoked']['id']}")
    Api(host, tokens["ada"]["token"]).put("/groups/finance/secrets/bank", {"value": "finance's own"})
    Api(host, tokens["bob"]["token"]).post("/groups", {"name": "denied"}, expect=403)
    return tokens


def add_jobs(host, site_url):
    for version in ("1.0", "2.0"):
        host.upload(plugin_zip("greeter", f"return 'hello from {version}'", version=version))
        host.run("greeter.job")
    source = job_source() + "\nos.environ['FRAGILE_LOADS']\n"
    host.upload(plugin_zip("fragile", files={"main.py": source}))

    host.patch("/jobs/reports.edited", {"settings": {"word": "operator"}, "timeout": "7m"})
    host.patch("/jobs/reports.late", {"expect": {"success_every": "1s"}})
    host.command("stop", "reports.stopped")
    for job in ("derived", "deleted"):
        host.post("/jobs", {"id": job, "uses": "reports.echo", "settings": {"word": job}})
    host.run("deleted")
    host.delete("/jobs/deleted")
    for job in ("counter", "sharded", "raises", "failing", "secret", "notes", "left"):
        host.run(f"reports.{job}")
    host.wait_for_runs("reports.sharded", 2)

    login = {"url": site_url, "user": "monitor", "password": "typed-into-the-job"}
    host.post("/jobs", {"id": "website", "uses": "checks.http", "group": "ops", "settings": login})
    host.run("website", settings={"user": "visitor", "password": "typed-into-the-run"})


def lose_a_host(host, stack):
    key = (host.home / "state" / "secret.key").read_text().strip()
    other = Host(host.home.with_name("beta"), "--name", "beta", env=host.env | {"JOBYARD_SECRET_KEY": key})
    stack.callback(other.close)
    other.start().kill()
    wait_for(lambda: "beta stopped answering" in str(host.problems()), 60)


def sign_in(host, parent):
    def session(method, url, **options):
        with requests.Session() as browser:
            browser.trust_env = False
            [cookie] = browser.request(method, url, allow_redirects=False, **options).cookies.values()
        return cookie

    links = [Api(host, parent["token"]).post("/console/links")["url"] for _ in range(3)]
    form = {"name": "bob", "password": "bob's password"}
    return {
        "password_session": session("POST", f"{host.url}/sign-in", data=form),
        "link_session": session("GET", links.pop()),
        "links": [link.removeprefix(host.url) for link in links],
    }


def fill(home, env):
    """Leaves a stopped host's home, and returns that host and the facts."""
    with ExitStack() as stack:
        oncall, down = stack.enter_context(Webhook()), stack.enter_context(Webhook())
        down.status = 503
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))  # and never listens
        ports = {"oncall": oncall.port, "down": down.port, "site": closed.getsockname()[1]}
        host = Host(home, "--name", HOST_NAME, env=env | {"FRAGILE_LOADS": "1"})
        stack.callback(host.close)
        host.write_config('[host]\npass_env = ["FRAGILE_LOADS"]\n')
        host.start()
        tokens = add_people(host)
        host.put("/groups/default/secrets/warehouse", {"value": "sésame"})
        host.put("/groups/default/secrets/hook-key", {"value": "the hook's key"})
        if env:
            lose_a_host(host, stack)
        keys = {"kind": "webhook", "url": down.url, "jobs": ["reports.raises"], "on": ["exception"]}
        host.put("/groups/default/notifiers/down", keys)
        host.upload(plugin_zip("reports", REPORTS, jobs=JOBS))
        config = CONFIG.format(url=oncall.url)
        host.write_config(config)
        wait_for(lambda: len(host.items("/notifiers")) == 2)
        add_jobs(host, f"http://127.0.0.1:{ports['site']}/health")

        host.env = env
        host.restart()
        host.write_config(config + "\n[jobs.unfinished\n")
        for told in ("cannot load fragile", "jobyard.toml", "cannot deliver", "'late'", "ledger is off"):
            wait_for(lambda told=told: told in str(oncall.received), what=told)
        host.run("reports.starter")
        for job in ("reports.retries", "reports.overdue"):
            wait_for(lambda job=job: len(host.runs(job)) == 2)
        wait_for(
            lambda: all(each["state"] == "sent" for each in host.items("/deliveries", notifier="oncall"))
        )
        facts = sign_in(host, tokens["parent"]) | {"tokens": tokens, "ports": ports, "config": config}
        facts |= {"records": read_records(host), "problems": host.get("/status")["problems"]}
        assert host.stop() == 0
    return host, facts | {"stopped_at": time.time_ns() // 1000}


def anonymous(text, scratch):
    """A traceback has this machine's paths, and a host's row has its name and boot id."""
    paths = {scratch: "/srv", Path(sys.prefix).parent: "/opt/jobyard", sys.base_prefix: "/usr"}
    for path, replacement in paths.items():
        text = text.replace(f"{path}/", f"{replacement}/")
    return re.sub(rf"{re.escape(socket.gethostname())} [0-9a-f-]* \d+ \d+", "machine boot 1 1", text)


def pack(home, facts, file):
    def without_owner(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    (home / "facts.json").write_text(anonymous(json.dumps(facts, indent=1), home.parent))
    state = ("jobyard.db", "secret.key", "admin.token", "data")
    with tarfile.open(file, "w:gz") as archive:
        for name in ("facts.json", "jobyard.toml", "dump.sql", *(f"state/{name}" for name in state)):
            if (home / name).exists():
                archive.add(home / name, name, filter=without_owner)


def make_sqlite(scratch, folder):
    host, facts = fill(scratch / "sqlite", {})
    rewrite_sqlite(host.home / "state" / "jobyard.db", lambda text: anonymous(text, scratch))
    pack(host.home, facts, folder / "sqlite.tar.gz")
    host.cli("backup", folder / "backup.tar.gz")


def make_postgresql(scratch, folder):
    with Postgres() as server:
        url = server.new_database()
        host, facts = fill(scratch / "postgresql", {"JOBYARD_DATABASE": url})
        dump = subprocess.check_output(
            ["pg_dump", "--inserts", "--no-owner", "--no-privileges", url], text=True
        )
    # Only psql takes the backslash commands, and only some versions of PostgreSQL take each SET.
    dump = re.sub(r"(?m)^(\\(un)?restrict .*|SET \w+ = .*;|--( .*)?)\n", "", dump)
    (host.home / "dump.sql").write_text(anonymous(dump, scratch))
    pack(host.home, facts, folder / "postgresql.tar.gz")


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        make_sqlite(Path(temporary).resolve(), target)
        make_postgresql(Path(temporary).resolve(), target)
