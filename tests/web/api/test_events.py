"""The stream of server-sent events."""

from tests.access.teams import events
from tests.support.hosts import plugin_zip

WAITS = """
ctx.progress(0.5, "half")
while not (ctx.data_dir / "go").exists():
    ctx.sleep(0.05)
return Result.ok("done", metrics={"_sales": 3})
"""


def test_each_step_of_a_run_is_sent_once_and_the_past_is_not_sent(either_host):
    either_host.upload(plugin_zip("followed", WAITS))
    with either_host.request("GET", "/events", stream=True) as reply:
        assert "no-store" in reply.headers["Cache-Control"]
        stream = events(reply)
        assert next(stream) == ("ping", {})
        either_host.run("followed.job", wait=False)
        steps, actions = [], []
        for name, data in stream:
            if name == "change":
                actions.append(data["action"])
            elif name == "run":
                steps.append((data["status"], data["message"]))
                if data["finished_at"]:
                    break
                if data["progress"]:
                    (either_host.data_dir("followed") / "go").touch()
    assert steps[-2:] == [("running", "half"), ("ok", "done")]
    assert len(set(steps)) == len(steps)
    assert data["metrics"] == {"_sales": 3}
    assert "plugin.upload" not in actions
