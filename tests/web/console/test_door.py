import http.client
from urllib.parse import urlsplit

import pytest
import requests

from tests.support.hosts import plugin_zip
from tests.web.console.helpers import PASSWORD, Client, add_user


@pytest.fixture(scope="module")
def yard(shared_host):
    add_user(shared_host, "ann", default="viewer")
    shared_host.upload(plugin_zip("guarded", schedule="@daily"))
    return shared_host


def as_stranger(yard, method, path, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, yard.url + path, allow_redirects=False, timeout=60, **options)


def test_a_stranger_is_sent_to_sign_in_and_an_api_token_is_no_session(yard):
    port = urlsplit(yard.url).port
    for options in ({}, {"cookies": {f"jobyard_{port}": yard.token}}):
        reply = as_stranger(yard, "GET", "/jobs?q=x", **options)
        assert (reply.status_code, reply.headers["Location"]) == (303, "/sign-in?next=%2Fjobs%3Fq%3Dx")


def test_a_stream_is_refused_and_not_sent_to_a_page(yard):
    assert as_stranger(yard, "GET", "/pulse", headers={"Accept": "text/event-stream"}).status_code == 401


def test_a_session_is_no_api_token(yard):
    client = Client(yard)
    assert [client.get(path).status_code for path in ("/", "/api/v1/jobs", "/metrics")] == [200, 401, 401]


def test_the_session_is_checked_before_the_body_is_read(yard):
    connection = http.client.HTTPConnection(urlsplit(yard.url).netloc, timeout=30)
    connection.request("POST", "/plugins", headers={"Content-Length": "100000000", "Origin": yard.url})
    assert connection.getresponse().status == 401
    connection.close()


def test_a_link_signs_in_once_with_a_cookie_of_this_port_alone(yard):
    path = urlsplit(yard.post("/console/links")["url"]).path
    first, second = as_stranger(yard, "GET", path), as_stranger(yard, "GET", path)
    cookie = first.headers["Set-Cookie"]
    assert cookie.startswith(f"jobyard_{urlsplit(yard.url).port}=")
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "Secure" not in cookie
    assert first.headers["Referrer-Policy"] == "no-referrer"
    assert second.status_code == 401 and "has been used" in second.text


def test_the_cookie_is_secure_behind_a_proxy(new_host):
    host = new_host(config="[host]\nbehind_proxy = true").start()
    reply = as_stranger(host, "GET", urlsplit(host.post("/console/links")["url"]).path)
    assert "Secure" in reply.headers["Set-Cookie"]


def test_signing_in_leads_only_to_this_host(yard):
    elsewhere = ["//example.invalid", "https://example.invalid", "/\\example.invalid", "/\t/example.invalid"]
    for wanted, expected in (dict.fromkeys(elsewhere, "/") | {"/jobs?q=x": "/jobs?q=x"}).items():
        form = {"name": "ann", "password": PASSWORD, "next": wanted}
        assert as_stranger(yard, "POST", "/sign-in", data=form).headers["Location"] == expected


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Origin": "null"},
        {"Origin": "https://example.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_a_form_from_anywhere_else_is_refused(yard, headers):
    reply = Client(yard).post("/commands", {"action": "stop", "target": "guarded"}, headers)
    assert reply.status_code == 403
    assert yard.job("guarded.job")["state"] == "started"


def test_another_site_cannot_sign_someone_in(yard):
    form, headers = {"name": "ann", "password": PASSWORD}, {"Origin": "https://example.invalid"}
    assert as_stranger(yard, "POST", "/sign-in", data=form, headers=headers).status_code == 403


def test_signing_out_ends_the_session_on_the_host(yard):
    client = Client(yard)
    cookies = client.session.cookies.get_dict()
    client.post("/sign-out")
    assert as_stranger(yard, "GET", "/", cookies=cookies).status_code == 303


def test_errors_are_pages_and_the_api_keeps_its_own(yard):
    client = Client(yard)
    for path in ("/nowhere", "/runs/x", f"/runs/{10**30}", "/jobs/nope", "/jobs/%00", "/static/nope.js"):
        reply = client.get(path)
        assert (reply.status_code, reply.headers["Content-Type"]) == (404, "text/html; charset=utf-8")
        assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    assert yard.get("/nowhere", expect=404)["status"] == 404
    paths = {path for path in yard.get("/openapi.json")["paths"] if not path.startswith("/api/")}
    assert paths == {"/healthz", "/metrics"}


def test_a_viewer_cannot_post_what_the_page_does_not_offer(yard):
    client, run = Client(yard, yard.member("vic", default="viewer")), yard.run("guarded.job")
    posts = {
        "/commands": {"action": "stop", "target": "guarded"},
        "/jobs/guarded.job/run": {},
        "/jobs/guarded.job/edit": {"timeout": "1s"},
        "/jobs/guarded.job/delete": {},
        f"/runs/{run['id']}/again": {},
        f"/runs/{run['id']}/cancel": {},
        "/templates/guarded.job": {"id": "copy"},
        "/plugins": {},
        "/pause": {},
        "/resume": {},
        "/secrets": {"group": "default", "name": "key", "value": "x"},
        "/notifiers": {"group": "default", "name": "log", "kind": "syslog"},
        "/users": {"name": "eve", "admin": "on"},
        "/users/vic": {"admin": "on"},
        "/groups": {"name": "mine"},
        "/tokens": {"name": "theirs", "user": "admin"},
    }
    answers = {path: client.post(path, form).status_code for path, form in posts.items()}
    assert answers == dict.fromkeys(posts, 403)
