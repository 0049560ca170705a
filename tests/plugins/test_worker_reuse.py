"""The bundled jobs run often, so they must not cost a worker each time."""

import tomli_w

from tests.support.waiting import wait_for


def test_the_checks_and_commands_keep_their_workers(new_host, site, tmp_path):
    settings = {
        "checks.http": {"url": site.url},
        "checks.disk": {},
        "checks.process": {"name": "python*"},
        "checks.file": {"path": str(tmp_path)},
        "shell.command": {"command": "echo hello"},
    }
    jobs = {name.partition(".")[2]: {"uses": name, "settings": each} for name, each in settings.items()}
    host = new_host(config=tomli_w.dumps({"jobs": jobs}), env={"no_proxy": "*"}).start()
    wait_for(lambda: len(host.items("/plugins")) == 2)
    for job in [*jobs] * 2:
        assert host.run(job)["status"] in ("ok", "warning", "critical")
    assert [
        worker["reason"] for plugin in host.items("/plugins") for worker in plugin["retired_workers"]
    ] == []
