"""Values that are nested deeper than an answer can carry."""

import pytest

from tests.support.hosts import job_source, plugin_zip

DEEP = "[" * 300 + "]" * 300


@pytest.mark.parametrize("use", ["return deep", "ctx.state['a'] = deep"])
def test_a_job_that_returns_or_remembers_one_gets_a_warning_and_spoils_no_list(shared_host, use):
    shared_host.upload(plugin_zip("deep", f"import json\ndeep = json.loads({DEEP!r})\n{use}"))
    run = shared_host.wait_for_status(shared_host.run("deep.job", wait=False))
    assert (run["status"], "nested" in run["message"]) == ("warning", True)
    shared_host.get("/runs")
    shared_host.get("/jobs/deep.job/state")


def test_a_manifest_that_holds_one_is_refused(shared_host):
    block = f"# /// script\n# [tool.jobyard.jobs.job]\n# class = 'nest:Job'\n# settings.a = {DEEP}\n# ///\n"
    assert "nested" in shared_host.upload(block + job_source(), "nest.py", expect=422)["detail"]
