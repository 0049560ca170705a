from tests.support.hosts import plugin_zip

BODY = """
if ctx.upstream:
    return ctx.upstream["make"].files["rows.csv"].read_text()
pathlib.Path("rows.csv").write_text("1,2")
ctx.attach("rows.csv")
"""


def test_a_file_reaches_a_step_and_a_client_on_another_host(cluster):
    a, b = cluster("a --label first", "b --label second")
    jobs = {"make": {"labels": "first"}, "read": {"labels": "second", "after": ["make"]}}
    a.upload(plugin_zip("p", BODY, jobs=jobs))
    made = a.run("p.make")
    [read] = b.wait_for_runs("p.read")
    assert (made["host"], read["host"], read["value"]) == ("a", "b", "1,2")
    assert b.request("GET", f"/runs/{made['id']}/files/rows.csv").text == "1,2"
