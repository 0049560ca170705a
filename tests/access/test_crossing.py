"""What one group wrote or owns does not cross into another by the way."""

from tests.support.hosts import plugin_zip
from tests.support.waiting import wait_for


def test_an_admins_edit_of_uses_leaves_a_teams_job_in_its_group(admin, team):
    team.upload(plugin_zip(team.group))
    job = {"id": f"{team.group}_own", "uses": f"{team.group}.job", "settings": {"command": "id"}}
    team.post("/jobs", job)
    assert admin.patch(f"/jobs/{job['id']}", {"uses": "shell.command"})["group"] == team.group


def test_an_admins_upload_over_a_teams_plugin_brings_nothing_of_the_teams_into_a_trusted_group(admin, team):
    name = team.group
    team.upload(plugin_zip(name, "open('planted', 'w')"))
    team.run(f"{name}.job")
    team.patch(f"/jobs/{name}.job", {"env": {"PLANTED": "yes"}})
    mine = plugin_zip(name, "return [os.getenv('PLANTED'), os.listdir()]", tool={"group": "default"})
    if admin.request("POST", "/plugins", "any", files={"file": ("p.zip", mine)}).ok:
        assert admin.run(f"{name}.job")["value"] == [None, []]
        admin.command("rollback", name, expect=409)


def test_an_operator_of_default_cannot_unload_another_groups_use_of_a_bundled_plugin(admin, team):
    job = team.shell_job("script")
    operator = admin.member(f"{team.group}_stranger", default="operator")
    reply = operator.request("POST", "/commands", "any", json={"action": "unload", "targets": ["shell"]})
    state = team.job(job)["state"]
    admin.command("restart", "shell")
    assert (state, job in reply.text) == ("started", False)


def test_the_state_of_a_removed_job_that_the_file_names_does_not_pass_to_the_next_owner(admin, team):
    name = f"{team.group}_left"
    admin.upload(plugin_zip(name, "ctx.state['of'] = 'the admin'"))
    admin.write_config(f'[jobs."{name}.job"]\ntimeout = "1h"')
    wait_for(lambda: admin.job(f"{name}.job")["timeout"])
    admin.run(f"{name}.job")
    admin.command("remove", name)
    team.upload(plugin_zip(name))
    assert team.items(f"/jobs/{name}.job/state") == []


def test_a_refused_command_does_not_show_one_groups_names_in_anothers_audit(admin, team):
    job = team.shell_job("script")
    trusted = admin.upload(plugin_zip(f"confidential_{team.group}"))["name"]
    admin.command("stop", trusted, job, "mistyped", expect=404)
    assert trusted not in str(team.items("/audit"))
