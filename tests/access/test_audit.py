"""Who did what to which thing, when, and with what outcome."""

import json
import time

from tests.access.teams import Team
from tests.support.hosts import instant, plugin_zip


def trail(api):
    return [(e["user"], e["action"], e["target"], e["outcome"]) for e in api.items("/audit")[::-1]]


def test_a_team_reads_what_was_done_and_refused_in_its_group(admin, team):
    name, job, began = team.group, f"{team.group}.job", time.time()
    viewer = team.colleague("viewer")
    team.upload(plugin_zip(name))
    team.set_secret("password", "a secret value")
    team.patch(f"/jobs/{job}", {"settings": {"password": "typed out"}})
    team.patch(f"/jobs/{job}", {"timeout": "typed out"}, 422)
    team.run(job, settings={"password": "typed out"})
    viewer.command("stop", name, expect=403)
    admin.command("remove", name)
    assert trail(viewer) == [
        (name, "plugin.upload", name, "ok"),
        (name, "secret.set", "password", "ok"),
        (name, "job.edit", job, "ok"),
        (name, "job.edit", job, "refused"),
        (name, "job.run", job, "ok"),
        (f"{name}_viewer", "stop", name, "denied"),
        ("admin", "remove", name, "ok"),
    ]
    entries = viewer.items("/audit")
    assert all(began - 1 < instant(entry["at"]) < time.time() + 1 for entry in entries)
    assert "typed out" not in json.dumps(entries)


def test_only_admins_read_of_people_and_of_attempts_from_outside(admin):
    team, outsider = Team(admin), Team(admin)
    viewer = team.colleague("viewer")
    outsider.put(f"/groups/{team.group}/secrets/password", {"value": "a value"}, 404)
    viewer.upload(plugin_zip("any"), expect=403)
    outsider.delete(f"/tokens/{outsider.token}", 404)
    assert trail(team) == trail(outsider) == []
    name = f"{team.group}_viewer"
    assert trail(admin)[-5:] == [
        ("admin", "user.create", name, "ok"),
        ("admin", "token.create", f"test of {name}", "ok"),
        (outsider.group, "secret.set", "password", "denied"),
        (name, "plugin.upload", "a package", "denied"),
        (outsider.group, "token.revoke", "a token", "denied"),
    ]


def test_what_was_typed_stays_one_short_plain_line(admin):
    admin.post("/groups", {"name": "a\n\x1b[2J\0" + "b" * 5000}, 422)
    target = admin.get("/audit")["items"][0]["target"]
    assert target.isprintable()
    assert len(target) < 600
