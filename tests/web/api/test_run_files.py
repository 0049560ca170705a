from email.message import EmailMessage
from urllib.parse import quote

from tests.access.teams import Team, require_confinement
from tests.support.hosts import plugin_zip

NAME = 'r"é;sumé 表 50%?#.html'
PAGE = b"<script>alert(1)</script>" * 20_000


def test_a_file_is_a_download_that_no_browser_renders(shared_host):
    body = f"pathlib.Path('f').write_bytes({PAGE[:25]} * 20_000); ctx.attach('f', {NAME!a})"
    shared_host.upload(plugin_zip("downloads", body))
    run = shared_host.run("downloads.job")
    assert run["files"] == shared_host.runs("downloads.job")[0]["files"] == [NAME]
    reply = shared_host.request("GET", f"/runs/{run['id']}/files/{quote(NAME)}")
    assert (reply.content, reply.headers["content-length"]) == (PAGE, str(len(PAGE)))
    assert reply.headers["content-type"] == "application/octet-stream"
    assert reply.headers["x-content-type-options"] == "nosniff"
    kind, _, encoded_name = reply.headers["content-disposition"].split(";")
    header = EmailMessage()
    header["Content-Disposition"] = f"{kind};{encoded_name}"
    assert (header.get_content_disposition(), header.get_filename()) == ("attachment", NAME)
    for other in ("f", "%00", "..%2Flog"):
        shared_host.get(f"/runs/{run['id']}/files/{other}", expect=404)


def test_confined_code_hands_files_on_but_cannot_attach_what_it_may_not_read(shared_host):
    require_confinement(shared_host)
    team = Team(shared_host)
    (private := shared_host.home / "private").write_text("not for the team")
    body = f"""
if ctx.upstream:
    return ctx.upstream['a'].files['f'].read_text()
pathlib.Path('f').write_text('handed on')
ctx.attach('f')
pathlib.Path('link').symlink_to({str(private)!r})
try:
    ctx.attach('link')
except PermissionError:
    return 'refused'
"""
    team.upload(plugin_zip(team.group, body, jobs={"a": {}, "b": {"after": ["a"]}}))
    run = team.run(f"{team.group}.a")
    assert (run["value"], run["files"]) == ("refused", ["f"])
    assert team.wait_for_runs(f"{team.group}.b")[0]["value"] == "handed on"
