"""Tokens, passwords and sessions."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from jobyard.access import signin
from jobyard.access.caller import Caller
from jobyard.model.accounts import TokenKind
from jobyard.model.errors import Throttled, Unauthenticated
from jobyard.operations.accounts import tokens, users_and_groups
from tests.access.teams import Team, begin, events
from tests.support.hosts import Api, plugin_zip
from tests.support.waiting import wait_for

PASSWORD = "correct horse"


def test_a_revoked_token_stops_at_once_and_its_streams_end(admin, team):
    team.upload(plugin_zip(team.group, "print('before', flush=True)\nctx.sleep(600)\nprint('after')"))
    run = team.run(f"{team.group}.job", wait=False)
    spare = team.post("/tokens", {"name": "spare"}, 201)
    holder = Api(admin, spare["token"])
    with (
        holder.request("GET", "/events", stream=True) as feed,
        holder.request("GET", f"/runs/{run['id']}/log?follow=true", stream=True) as log,
    ):
        lines = log.iter_lines(chunk_size=1)
        assert next(lines) == b"before"
        team.delete(f"/tokens/{spare['id']}")
        assert "revoked" in holder.get("/me", 401)["detail"]
        team.post(f"/runs/{run['id']}/cancel")
        assert not [data for name, data in events(feed) if name == "change"]
        assert b"after" not in list(lines)


def test_a_stream_follows_a_role_that_is_taken_away(admin, team):
    second = Team(admin)
    both = admin.member(name := f"{team.group}_both", **{team.group: "viewer", second.group: "viewer"})
    with both.request("GET", "/events", stream=True) as feed:
        news = events(feed)
        next(news)
        admin.patch(f"/users/{name}", {"roles": {team.group: None}})
        team.set_secret("unseen", "a value")
        second.set_secret("seen", "a value")
        assert next(data for kind, data in news if kind == "change")["target"] == "seen"


@pytest.mark.parametrize("path", ["tokens", "plugins"])
def test_a_request_that_was_begun_before_its_token_was_revoked_is_refused(admin, path):
    team = Team(admin)
    body = b"{}"
    if path == "plugins":
        head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="p.zip"\r\n\r\n'
        body = head + plugin_zip(team.group) + b"\r\n--x--\r\n"
    headers = {"Content_Type": "multipart/form-data; boundary=x", "Expect": "100-continue"}
    with begin(
        admin, "POST", f"/api/v1/{path}", team.token, Content_Length=len(body), **headers
    ) as connection:
        assert connection.sock.recv(1024).startswith(b"HTTP/1.1 100")
        team.delete(f"/tokens/{team.items('/tokens')[0]['id']}")
        connection.send(body)
        assert connection.getresponse().status == 401


def test_so_is_a_form_that_was_begun_in_the_console(admin):
    team = Team(admin)
    with begin(admin, "GET", urlsplit(team.post("/console/links")["url"]).path) as connection:
        cookie = connection.getresponse().headers["set-cookie"].partition(";")[0]
    body = b"name=kept"
    headers = {"Cookie": cookie, "Origin": admin.url, "Content_Type": "application/x-www-form-urlencoded"}
    with begin(
        admin, "POST", "/tokens", Content_Length=len(body), Expect="100-continue", **headers
    ) as connection:
        assert connection.sock.recv(1024).startswith(b"HTTP/1.1 100")
        admin.patch(f"/users/{team.group}", {"password": PASSWORD})
        connection.send(body)
        assert connection.getresponse().status == 401
    assert len(team.items("/tokens")) == 1


def test_a_token_expires_on_an_open_stream_too(admin):
    brief = Api(admin, Team(admin).post("/tokens", {"expires_in": "2s"})["token"])
    with brief.request("GET", "/events", "any", stream=True) as feed:
        list(events(feed))
    assert "expired" in brief.get("/me", 401)["detail"]


def test_a_token_does_not_outlive_the_one_that_made_it(admin):
    first = Team(admin).post("/tokens", {"expires_in": "1h"})
    for asked in ({}, {"expires_in": "2h"}):
        assert Api(admin, first["token"]).post("/tokens", asked)["expires_at"] == first["expires_at"]


def test_people_see_only_their_own_tokens_and_lose_them_with_their_account(admin):
    team = Team(admin)
    [token] = team.items("/tokens")
    assert token["user"] == team.group
    assert team.token not in json.dumps(admin.items("/tokens"))
    admin.delete(f"/users/{team.group}")
    admin.post("/users", {"name": team.group})
    team.get("/me", 401)


def test_the_built_in_admin_cannot_be_locked_out(admin):
    admin.delete("/users/admin", 409)
    admin.patch("/users/Admin", {"admin": False}, 409)


def test_a_link_is_no_api_token(admin):
    Api(admin, admin.post("/console/links")["url"].rpartition("/")[2]).get("/me", 401)


def test_guessing_a_password_is_slowed_down(admin):
    team = Team(admin)
    admin.patch(path := f"/users/{team.group}", {"password": PASSWORD})
    assert "too short" in admin.patch(path, {"password": "short"}, 422)["detail"]

    def change(current):
        change = {"password": "battery staple", "current_password": current}
        return Api(admin, team.token).request("PATCH", path, "any", json=change).status_code

    with ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(change, [f"guess {n}" for n in range(10)]))
    assert set(answers) == {422, 429}
    wait_for(lambda: change(PASSWORD) == 200)


def test_the_wait_doubles_up_to_five_minutes_for_that_name_alone():
    throttle, tried = signin.Throttle(), []
    for second in range(1200):
        try:
            throttle.attempt("a", second)
            tried.append(second)
        except Throttled:
            throttle.attempt("b", second)
            throttle.succeeded("b")
    waits = [later - earlier for earlier, later in pairwise(tried)]
    assert waits == [1, 1, 1, 1, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]


def test_a_crowd_at_the_sign_in_is_turned_away_rather_than_queued():
    def attempt():
        try:
            return signin.password_matches(SimpleNamespace(password_hash=cheap), "wrong")
        except Throttled:
            return "turned away"

    cheap = signin.PasswordHasher(1, 8, 1).hash(PASSWORD)
    with ThreadPoolExecutor(40) as pool:
        with signin._hashing:
            attempts = [pool.submit(attempt) for _ in range(40)]
            wait_for(lambda: sum(each.done() for each in attempts) == 8)
        assert [each.result() for each in attempts].count("turned away") == 8
    assert attempt() is False


@pytest.fixture
def services(store):
    """All that signing in needs of a host, with a clock that the test sets."""
    services = SimpleNamespace(store=store, throttle=signin.Throttle())
    users_and_groups.create_user(
        services, Caller("admin", admin=True), "reader", PASSWORD, admin=False, roles={}
    )
    return services


def session_holder(services, session):
    return tokens.identify(services, session, TokenKind.SESSION)


def test_a_session_ends_with_time_and_with_a_new_password(services, clock):
    for name, password in [("reader", "wrong"), (PASSWORD, "reader")]:
        with pytest.raises(Unauthenticated, match="name or the password"):
            tokens.sign_in(services, name, password)
    old = tokens.sign_in(services, "Reader", PASSWORD)
    clock.advance(tokens.SESSION_SECONDS - 1)
    new = tokens.sign_in(services, "reader", PASSWORD)
    assert session_holder(services, old).name == "reader"
    clock.advance(1)
    with pytest.raises(Unauthenticated, match="expired"):
        session_holder(services, old)
    users_and_groups.edit_user(
        services, session_holder(services, new), "reader", password="x" * 8, current_password=PASSWORD
    )
    with pytest.raises(Unauthenticated):
        session_holder(services, new)
    with services.store.read() as tx:
        assert tx.accounts.user("reader").password_hash.startswith("$argon2id$")
        assert "horse" not in str(tx.accounts.audit(None, limit=100))


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_a_link_works_once_and_its_session_ends_with_the_token_behind_it(services, clock, ending):
    token = tokens.create_token(services, Caller("reader"), "laptop", expires_in="1m")
    caller = tokens.identify(services, token.token)
    used, unused = tokens.create_link(services, caller), tokens.create_link(services, caller)
    session = tokens.sign_in_by_link(services, used)
    with pytest.raises(Unauthenticated, match="has been used"):
        tokens.sign_in_by_link(services, used)
    assert (
        tokens.create_token(services, session_holder(services, session), "more").expires_at
        == token.expires_at
    )
    if ending == "revoked":
        tokens.revoke_token(services, caller, token.id)
    else:
        clock.advance(60)
    with pytest.raises(Unauthenticated, match=ending):
        session_holder(services, session)
    with pytest.raises(Unauthenticated):
        tokens.sign_in_by_link(services, unused)
