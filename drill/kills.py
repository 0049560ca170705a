"""Uploads, commands and ticks, while the host, its workers and the template are killed at random."""

import random
import threading
import time
from contextlib import suppress

import psutil
import requests

from drill import pipeline, promises
from tests.support.hosts import Host, plugin_zip
from tests.support.receivers import Webhook

PLUGINS = ("red", "green", "blue")
INTERVAL = 0.2
BODY = """
    line = f"{{ctx.job}} {{ctx.scheduled_for.timestamp()}} {{ctx.run_id}} {version}\\n"
    with open({starts!r}, "a") as file:
        file.write(line)
    if ctx.job.endswith("parent"):
        subprocess.Popen(["sleep", "999"], start_new_session=True)
        ctx.sleep(0.3)
    print("run", ctx.run_id)
    return not ctx.job.endswith("flaky") or int(time.time()) % 6 < 3
"""
JOBS = {"steady": {}, "switched": {}, "flaky": {}, "parent": {"grace": "200ms"}}


class Drill:
    def __init__(self, folder, seed):
        self.starts = folder / "starts"
        self.pipeline_starts = folder / "pipeline-starts"
        self.hook = Webhook()
        config = f'[notifiers.ops]\nkind = "webhook"\nurl = "{self.hook.url}"\nlimit = {{ count = 100000, per = "1h" }}'
        self.host = Host(folder / "home", config=config)
        self._rng = random.Random(seed)
        self._version = 0
        # The values allowed after a restart: the last acknowledged one, or one requested during the kill.
        self._versions = {}
        self._states = {}
        self.manual_run_ids = set()
        self.results = {}  # the status of each run that the host reported as ended
        self.broken_versions = set()
        self.counts = dict.fromkeys(
            ["host kills", "worker kills", "template kills", "uploads", "commands"], 0
        )

    def run(self, kills):
        with self.hook:
            try:
                self.host.start()
                for plugin in PLUGINS:
                    self._upload(plugin, broken=False)
                    self._states[plugin] = {"started"}
                self._upload_pipeline()
                for _ in range(kills):
                    self._act_until_killed()
                    self._restart()
                promises.check_all(self)
            finally:
                self.host.close()

    def _act_until_killed(self):
        killer = threading.Timer(self._rng.uniform(0.05, 1.5), self.host.process.kill)
        rng = random.Random(self._rng.random())
        killer.start()
        with suppress(requests.RequestException):
            while True:
                self._act(rng)
                time.sleep(rng.uniform(0, 0.05))
        killer.join()
        self._check_killed()

    def _restart(self):
        if self._rng.random() < 0.15:
            self.host.launch()
            time.sleep(self._rng.uniform(0.5, 1.8))
            self.host.process.kill()
            self._check_killed()
        self.host.start()
        for plugin in PLUGINS:
            for known, found in [
                (self._versions, self.host.get(f"/plugins/{plugin}")["version"]),
                (self._states, self.host.job(f"{plugin}.switched")["state"]),
            ]:
                assert found in known[plugin], f"{plugin}: {found}, though it acknowledged {known[plugin]}"
                known[plugin] = {found}

    def _check_killed(self):
        assert self.host.process.wait() == -9, self.host.output[-3000:]
        self.counts["host kills"] += 1
        promises.no_process_is_left(self.host.home)

    def _act(self, rng):
        plugin = rng.choice(PLUGINS)
        action = rng.choice(
            [
                "upload",
                "upload",
                "switch",
                "restart",
                "run",
                "read",
                "worker",
                "worker",
                "template",
                "pipeline",
            ]
        )
        if action == "upload":
            self._upload(plugin, broken=rng.random() < 0.25)
        elif action == "pipeline":
            self._upload_pipeline()
        elif action == "switch":
            command, state = rng.choice([("start", "started"), ("stop", "stopped")])
            self._states[plugin].add(state)
            self._command(command, f"{plugin}.switched", now=rng.random() < 0.5)
            self._states[plugin] = {state}
        elif action == "restart":
            self._command("restart", plugin)
        elif action == "run":
            if (reply := self.host.request("POST", f"/jobs/{plugin}.switched/runs", "any")).ok:
                self.manual_run_ids.add(reply.json()["id"])
        elif action == "read":
            runs = self.host.get("/runs", limit=50)["items"]
            self.results |= {run["id"]: run["status"] for run in runs if run["finished_at"]}
        elif action == "worker" or rng.random() < 0.3:
            self._kill_one(rng, action)

    def _command(self, action, target, **more):
        self.host.command(action, target, **more)
        self.counts["commands"] += 1

    def _upload(self, plugin, *, broken):
        self._version += 1
        version = str(self._version)
        body = BODY.format(starts=str(self.starts), version=version)
        extra = "raise ImportError('broken on purpose')" if broken else ""
        archive = plugin_zip(
            plugin, body, version=version, jobs=JOBS, extra=extra, schedule=f"@every {INTERVAL}s"
        )
        (self.broken_versions if broken else self._versions.setdefault(plugin, set())).add(version)
        reply = self.host.request("POST", "/plugins", "any", files={"file": ("plugin.zip", archive)})
        assert reply.status_code == (422 if broken else 201), reply.text
        if not broken:
            self._versions[plugin] = {version}
        self.counts["uploads"] += 1

    def _upload_pipeline(self):
        self._version += 1
        self.host.upload(pipeline.archive(self.pipeline_starts, str(self._version)))
        self.counts["uploads"] += 1

    def _kill_one(self, rng, kind):
        with suppress(psutil.NoSuchProcess):
            reapers = psutil.Process(self.host.process.pid).children()
            templates = [template for reaper in reapers for template in reaper.children()]
            workers = [worker for template in templates for worker in template.children()]
            targets = workers if kind == "worker" else rng.choice([templates, templates, reapers])
            if targets:
                rng.choice(targets).kill()
                self.counts[f"{kind} kills"] += 1
