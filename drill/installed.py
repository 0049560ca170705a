"""python -m drill.installed PATH: uses the `jobyard` program at that path as a newcomer would."""

import os
import sys
import tempfile
from pathlib import Path

import requests

from tests.support import hosts
from tests.support.waiting import wait_for

hosts.JOBYARD[:] = [sys.argv[1]]

with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    config = '[jobs.disk]\nuses = "checks.file"\nsettings = { path = "/" }'
    host = hosts.Host(Path(scratch, "home"), "--demo", config=config, env={"PYTHONPATH": ""})
    try:
        host.start()
        wait_for(
            lambda: any(run["job"].startswith("demo") for run in host.runs(status="ok")),
            what="the demo to tick",
        )
        assert host.run("disk")["status"] in ("ok", "critical"), "the bundled plugin did not run"

        browser = requests.Session()
        link = next(word for word in host.cli("console").stdout.split() if word.startswith("http"))
        browser.get(link).raise_for_status()
        page = browser.get(f"{host.url}/jobs")
        assert "demo-shop.orders" in page.text, "the console does not list the demo"
        style = page.text.partition('rel="stylesheet" href="')[2].partition('"')[0]
        assert "text/css" in browser.get(host.url + style).headers["Content-Type"]

        host.cli("new", "hello")
        host.cli("upload", "hello")
        [job] = host.get("/plugins/hello")["jobs"]
        host.cli("run", job, "--wait")

        completion = {"_JOBYARD_COMPLETE": "complete_bash", "COMP_WORDS": "jobyard stat", "COMP_CWORD": "1"}
        assert "status" in host.cli(env=completion).stdout.split()
        assert host.stop() == 0
    finally:
        host.close()
print(f"{sys.argv[1]} runs the demo, the console, a bundled plugin and a new one")
