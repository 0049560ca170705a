"""Uploads, commands and ticks, while the host, its workers and the template are killed at random."""

import random
import threading
import time
from contextlib import suppress

import psutil
import requests

from drill import promises
from tests.support.hosts import Host, plugin_zip
from tests.support.receivers import Webhook

PLUGINS = ("red", "green", "blue")
INTERVAL = 0.2
BODY = """
    mark = f"{{ctx.job}} {{ctx.scheduled_for.timestamp()}} {{ctx.run_id}} {version}\\n"
    with open({marks!r}, "a") as file:
        file.write(mark)
    if ctx.job.endswith("parent"):
        subprocess.Popen(["sleep", "999"], start_new_session=True)
        ctx.sleep(0.3)
    print("run", ctx.run_id)
    return not ctx.job.endswith("moody") or int(time.time()) % 6 < 3
"""
JOBS = {"steady": {}, "switched": {}, "moody": {}, "parent": {"grace": "200ms"}}


class Drill:
    def __init__(self, folder, seed):
        self.marks = folder / "marks"
        self.hook = Webhook()
        config = f'[notifiers.ops]\nkind = "webhook"\nurl = "{self.hook.url}"\nlimit = {{ count = 100000, per = "1h" }}'
        self.host = Host(folder / "home", config=config)
        self._chance = random.Random(seed)
        self._version = 0
        # What the host may say after a restart: what it last acknowledged, or what it was asked as it died.
        self._versions = {}
        self._states = {}
        self.asked_for = set()  # the ids of manual runs
        self.results = {}  # each run that the host has said has ended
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
                for _ in range(kills):
                    self._live_and_die()
                    self._start_again()
                promises.check_all(self)
            finally:
                self.host.close()

    def _live_and_die(self):
        killer = threading.Timer(self._chance.uniform(0.05, 1.5), self.host.process.kill)
        deeds = random.Random(self._chance.random())
        killer.start()
        with suppress(requests.RequestException):
            while True:
                self._act(deeds)
                time.sleep(deeds.uniform(0, 0.05))
        killer.join()
        self._note_death()

    def _start_again(self):
        if self._chance.random() < 0.15:
            self.host.launch()
            time.sleep(self._chance.uniform(0.5, 1.8))
            self.host.process.kill()
            self._note_death()
        self.host.start()
        for plugin in PLUGINS:
            for known, found in [
                (self._versions, self.host.get(f"/plugins/{plugin}")["version"]),
                (self._states, self.host.job(f"{plugin}.switched")["state"]),
            ]:
                assert found in known[plugin], f"{plugin}: {found}, though it acknowledged {known[plugin]}"
                known[plugin] = {found}

    def _note_death(self):
        assert self.host.process.wait() == -9, self.host.output[-3000:]
        self.counts["host kills"] += 1
        promises.no_process_is_left(self.host.home)

    def _act(self, chance):
        plugin = chance.choice(PLUGINS)
        audit = chance.choice(
            ["upload", "upload", "switch", "restart", "run", "read", "worker", "worker", "template"]
        )
        if audit == "upload":
            self._upload(plugin, broken=chance.random() < 0.25)
        elif audit == "switch":
            action, state = chance.choice([("start", "started"), ("stop", "stopped")])
            self._states[plugin].add(state)
            self._command(action, f"{plugin}.switched", now=chance.random() < 0.5)
            self._states[plugin] = {state}
        elif audit == "restart":
            self._command("restart", plugin)
        elif audit == "run":
            if (reply := self.host.request("POST", f"/jobs/{plugin}.switched/runs", "any")).ok:
                self.asked_for.add(reply.json()["id"])
        elif audit == "read":
            runs = self.host.get("/runs", limit=50)["items"]
            self.results |= {run["id"]: run["status"] for run in runs if run["finished_at"]}
        elif audit == "worker" or chance.random() < 0.3:
            self._kill_one(chance, audit)

    def _command(self, action, target, **more):
        self.host.command(action, target, **more)
        self.counts["commands"] += 1

    def _upload(self, plugin, *, broken):
        self._version += 1
        version = str(self._version)
        body = BODY.format(marks=str(self.marks), version=version)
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

    def _kill_one(self, chance, kind):
        with suppress(psutil.NoSuchProcess):
            guards = psutil.Process(self.host.process.pid).children()
            templates = [template for guard in guards for template in guard.children()]
            workers = [worker for template in templates for worker in template.children()]
            victims = workers if kind == "worker" else chance.choice([templates, templates, guards])
            if victims:
                chance.choice(victims).kill()
                self.counts[f"{kind} kills"] += 1
