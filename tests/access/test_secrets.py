"""Secrets reach the runs that name them, and nothing else."""

import base64
import json
import secrets

import pytest

from jobyard.access.vault import Vault, new_key
from jobyard.model.errors import Refused
from tests.access.teams import Team
from tests.support.hosts import plugin_zip
from tests.support.receivers import Webhook
from tests.web.api.routes import API, ROUTES

REFERENCE = {"secret": "password"}
# Backwards, so that the mask lets it through.
RETURN_SECRETS = (
    "return [str(value)[::-1] for value in (ctx.settings.get('password'), os.getenv('PASSWORD'))]"
)


def seen_by(team, job):
    return [text[::-1] for text in team.run(f"{team.group}.{job}")["value"]]


def test_one_value_serves_many_jobs_and_is_rotated_in_one_place(admin, team):
    jobs = {"a": {"settings": {"password": REFERENCE}}, "b": {"env": {"PASSWORD": REFERENCE}}, "c": {}}
    Team(admin).set_secret("password", "another group's")
    team.upload(plugin_zip(team.group, RETURN_SECRETS, jobs=jobs))
    run = team.run(f"{team.group}.a")
    assert run["status"] == "exception"
    assert f"jobyard secret set password --group {team.group}" in run["message"]
    assert [secret["missing"] for secret in team.items("/secrets")] == [True]
    for value in ("the first", "the second\nüber"):
        team.set_secret("Password", value)
        assert [seen_by(team, job) for job in jobs] == [[value, "None"], ["None", value], ["None", "None"]]
    assert team.job(f"{team.group}.a")["settings"] == {"password": REFERENCE}


def test_one_that_is_in_use_says_by_what_and_is_only_deleted_by_force(team):
    path = f"/groups/{team.group}/secrets/password"
    job = team.shell_job("script", env={"PASSWORD": REFERENCE})
    notifier = {"kind": "webhook", "url": REFERENCE, "jobs": ["no_such_job"]}
    with Webhook() as hook:
        team.set_secret("password", hook.url)
        team.put(f"/groups/{team.group}/notifiers/chat", notifier)
        team.post(f"/groups/{team.group}/notifiers/chat/test")
        assert len(hook.received) == 1
    [secret] = team.items("/secrets")
    assert (secret["jobs"], secret["notifiers"], secret["updated_by"]) == ([job], ["chat"], team.group)
    assert f"{job}, chat" in team.delete(path, 409)["detail"]
    team.delete(f"{path}?force=true", 204)
    assert "is not set" in team.run(job)["message"]


LEAK = """
    secret = ctx.settings['password']
    print(secret); ctx.log.warning('%r', secret); ctx.progress(0.5, secret)
    for letter in secret:
        os.write(1, letter.encode()); time.sleep(0.002)
    os.system('printenv PASSWORD >&2')
    if ctx.job.endswith('raises'):
        raise ValueError(secret)
    if ctx.job.endswith('crashes'):
        os._exit(1)
    return Result.critical(secret, detail=secret, value={secret: [secret]}, metrics={secret: 1})
"""
PICKY = "class Settings(BaseModel):\n    password: int"


def test_a_planted_secret_is_found_nowhere(admin, team):
    name, planted, password = team.group, secrets.token_hex(12), secrets.token_hex(12)
    keys = {"settings": {"password": REFERENCE}, "env": {"PASSWORD": REFERENCE}}
    admin.patch(f"/users/{name}", {"password": password})
    team.set_secret("password", planted)
    for mistake in ({"value": planted + "\0"}, {"value": [planted]}, {"valeu": planted}):
        assert planted not in json.dumps(team.put(f"/groups/{name}/secrets/other", mistake, 422))
    team.upload(plugin_zip(name, LEAK, jobs={"raises": {}, "crashes": {}, "returns": {}}, **keys))
    team.upload(plugin_zip(f"{name}_picky", extra=PICKY, **keys))
    team.shell_job("script", "echo $PASSWORD; exit 1", env=keys["env"])
    team.post(
        "/jobs", {"id": f"{name}_absent", "uses": "shell.command", "settings": {"command": [REFERENCE]}}
    )
    with Webhook() as hook:
        notifier = {"kind": "webhook", "url": hook.url, "headers": {"X-Key": REFERENCE}}
        team.put(f"/groups/{name}/notifiers/chat", notifier)
        runs = [team.run(job["id"]) for job in team.items("/jobs")]
        places = {"alerts": json.dumps(hook.wait(len(runs)))}
        assert hook.requests[0][2]["X-Key"] == planted
    assert team.log(team.runs(f"{name}.returns")[0]).count("***") == 4
    for run in runs:
        parts = {
            "group": name,
            "name": name,
            "job_id": run["job"],
            "template_id": run["job"],
            "run_id": run["id"],
            "execution_id": run["execution"],
            "backfill_id": 1,
        }
        for route in (r for r in ROUTES if r.startswith(f"GET {API}") and not r.endswith("events")):
            if (path := route.removeprefix(f"GET {API}").format(**parts)) not in places:
                places[path] = admin.request("GET", path, "any").text
    team.delete(f"/groups/{name}/notifiers/chat")
    places["the host's log"] = admin.output
    files = [path for path in (admin.home / "state").rglob("*") if path.is_file()]
    places |= {path: path.read_bytes().decode("latin-1") for path in files}
    assert any(f"{name}_absent" in places[path] for path in files)
    for needle in (planted, password, team.token):
        assert [place for place, text in places.items() if needle in text] == []


def test_the_path_of_a_secret_address_is_masked_when_a_request_fails(team):
    with Webhook() as closed:
        team.set_secret("password", f"{closed.url}/hooks/abc123xyz")
    body = "import requests; requests.post(ctx.settings['url'])"
    team.upload(plugin_zip(team.group, body, settings={"url": REFERENCE}))
    run = team.run(f"{team.group}.job")
    assert "host='127.0.0.1'" in run["message"] and "with url: ***" in run["message"]
    assert "abc123xyz" not in json.dumps(run)


KEEP = """
    secret = ctx.settings.get('password')
    ctx.state.setdefault('kept', {'header': f'Bearer {secret}', 'list': [1, secret], secret: 1})
    ctx.state['runs'] = ctx.state.get('runs', 0) + 1
    print(ctx.state)
    return str(ctx.state['kept'])[::-1]
"""
SHOWN = {"header": "Bearer ***", "list": [1, "***"], "***": 1}


def test_a_secret_in_state_is_masked_and_outlives_an_edit_of_that_state(team):
    job, path = f"{team.group}.job", f"/jobs/{team.group}.job/state"
    team.set_secret("password", "hunter2")
    team.upload(plugin_zip(team.group, KEEP, settings={"password": REFERENCE}))
    true_state = team.run(job)["value"]
    assert true_state[::-1].count("hunter2") == 3
    assert team.items(path)[0]["state"] == {"kept": SHOWN, "runs": 1}
    team.put(path, {"state": {"kept": SHOWN, "runs": 10}})
    assert team.run(job)["value"] == true_state
    assert team.items(path)[0]["state"] == {"kept": SHOWN, "runs": 11}
    for moved in ({"elsewhere": "***"}, {"kept": SHOWN | {"header": "Token ***"}}):
        assert "hides a secret" in team.put(path, {"state": moved}, 422)["detail"]


def test_a_secret_in_state_stays_masked_when_it_is_no_longer_the_jobs(team):
    job = f"{team.group}.job"
    team.set_secret("password", "hunter2")
    team.upload(plugin_zip(team.group, KEEP, settings={"password": REFERENCE}))
    true_state = team.run(job)["value"]
    for change in (
        lambda: team.upload(plugin_zip(team.group, KEEP)),
        lambda: team.set_secret("password", "rotated"),
        lambda: team.delete(f"/groups/{team.group}/secrets/password"),
        lambda: team.put(f"/jobs/{job}/state", {"state": {"kept": SHOWN}}),
    ):
        change()
        run = team.run(job)
        assert (run["value"], "hunter2" in team.log(run)) == (true_state, False)
        assert team.items(f"/jobs/{job}/state")[0]["state"]["kept"] == SHOWN


def test_state_that_is_older_than_its_secret_stays_masked_after_a_rotation(team):
    path = f"/jobs/{team.shell_job('script')}/state"
    team.put(path, {"state": {"token": "k7Qz91xx"}})
    for value in ("k7Qz91xx", "rotated"):
        team.set_secret("password", value)
        assert team.items(path)[0]["state"] == {"token": "***"}


def test_an_encrypted_value_decrypts_only_under_its_own_group_name_and_key():
    vault = Vault(key := new_key())
    ciphertext = vault.encrypt("a", "password", "a value")
    assert Vault(f" {key.rstrip('=')}\r\n").decrypt("a", "password", ciphertext) == "a value"
    for opener, group, name in [
        (vault, "b", "password"),
        (vault, "a", "pin"),
        (Vault(new_key()), "a", "password"),
    ]:
        with pytest.raises(Refused, match="JOBYARD_SECRET_KEY"):
            opener.decrypt(group, name, ciphertext)


@pytest.mark.parametrize("key", ["", "hunter2", "é" * 43, base64.urlsafe_b64encode(bytes(16)).decode()])
def test_what_is_not_a_key_is_refused(key):
    with pytest.raises(Refused, match="32 bytes"):
        Vault(key)
