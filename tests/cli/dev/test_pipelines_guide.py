"""Runs the code and the commands of docs/pipelines.md."""

import re
from pathlib import Path

from tests.cli.dev.test_guide import files_of, follow
from tests.support.archives import write_files

GUIDE = (Path(__file__).parents[3] / "docs" / "pipelines.md").read_text("utf-8")
LOCAL, ON_A_HOST = GUIDE.split("### Run it on a host")


def blocks(text, language):
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_nightly_report_works_without_a_host_and_on_one(workspace, new_host):
    assert len(files_of(GUIDE)) == len(re.findall("```(python|toml)", GUIDE))
    write_files(workspace.folder, files_of(GUIDE))
    test = "python -m pytest -q --disable-plugin-autoload --basetemp=../pytest"
    printed = follow(workspace, "\n".join([*blocks(LOCAL, "sh"), test]))
    [quoted] = blocks(GUIDE, "text")
    for expected in (
        *quoted.split("\n\n"),
        "revenue 180, refunds 1",
        "files: report.csv",
        "nightly.load ok",
        "1 passed",
    ):
        assert expected in printed

    host = new_host().start()
    succeeding, failing, repairing = (
        f"export JOBYARD_HOME={host.home}\n{each}" for each in blocks(ON_A_HOST, "sh")
    )
    follow(workspace, succeeding)
    assert "it failed" in follow(workspace, failing)
    [notice] = host.runs("nightly.notice", status="ok")
    assert re.fullmatch("no report for 2025-03-03: .*nightly.fetch failed", notice["message"])
    follow(workspace, repairing)
    assert (workspace.folder / "report.csv").read_text() == "region,total\nsouth,90\n"
    reports = [
        (run["scheduled_for"][:10], run["message"]) for run in host.runs("nightly.report", status="ok")
    ]
    assert reports == [
        ("2025-03-01", "revenue 180, refunds 1"),
        ("2025-03-01", "revenue 180, refunds 1"),
        ("2025-03-02", "revenue 120, refunds 0"),
        ("2025-03-03", "revenue 90, refunds 0"),
    ]
    assert host.get(f"/executions/{notice['execution']}")["status"] == "ok"
