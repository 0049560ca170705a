"""A job's `env` is in place whenever its modules are imported."""

from tests.support.hosts import job_source, plugin_zip

READS_ENV = {"main.py": "import os\nSTAGE = os.environ['STAGE']\n" + job_source("return len(STAGE)")}


def test_at_the_trial_after_an_edit_and_after_a_restart(host):
    assert "STAGE" in host.upload(plugin_zip("shop", files=READS_ENV), expect=422)["detail"]
    host.upload(plugin_zip("shop", files=READS_ENV, env={"STAGE": "prod"}))
    assert host.run("shop.job")["value"] == 4

    host.cli("secret", "set", "stage", input="a longer value")
    host.cli("job", "set", "shop.job", 'env.STAGE={ secret = "stage" }')
    assert host.run("shop.job")["value"] == 14
    host.upload(plugin_zip("shop", version="2.0", files=READS_ENV))  # only the operator's edit sets it now
    host.restart()
    assert host.run("shop.job")["value"] == 14
    assert host.problems() == []


def test_a_release_is_refused_if_it_cannot_load_for_one_of_its_jobs(shared_host):
    jobs = {"with": {"env": {"STAGE": "prod"}}, "without": {}}
    assert "STAGE" in shared_host.upload(plugin_zip("half", files=READS_ENV, jobs=jobs), expect=422)["detail"]
