import re
import socket

import pytest

from tests.support.hosts import plugin_zip
from tests.support.waiting import wait_for


def test_a_user_gets_roles_and_a_token_and_loses_them(ask):
    ask("group", "add", "Sales")
    assert ask("group", "list").row("sales") == ["sales", "confined"]
    assert "--no-password" in ask("user", "add", "ann", expect=1).err
    ask("user", "add", "ann", "--no-password", "--role", "sales=viewer")
    token = ask("token", "create", "laptop", "--user", "ann", "--expires-in", "1d").out.strip()
    assert ask("user", "me", "--token", token).out == "ann: viewer in sales\n"
    assert "only an admin" in ask("pause", "--token", token, expect=1).err
    ask("user", "set", "ann", "--revoke", "sales", "--role", "default=operator")
    assert ask("user", "list").row("ann") == ["ann", "operator", "in", "default"]
    [_, listed] = ask("token", "list", "--token", token).out.splitlines()
    ask("token", "revoke", listed.split()[0])
    assert "revoked" in ask("status", "--token", token, expect=1).err
    ask("user", "delete", "ann")
    ask("group", "delete", "sales")
    assert "sales" not in ask("group", "list").out


def test_a_password_comes_from_stdin_and_is_changed_with_the_current_one(ask):
    ask("user", "add", "bob", "--password-stdin", stdin=b"\xef\xbb\xbfthe first password\r\n")
    own = ["user", "password", "--token", ask("token", "create", "--user", "bob").out.strip()]
    assert "two lines" in ask(*own, stdin=b"the second password\n", expect=1).err
    ask(*own, stdin=b"the first password\r\nthe second password\r\n")
    assert "wrong" in ask(*own, stdin=b"the first password\nthe third password\n", expect=1).err
    ask("user", "password", "bob", stdin=b"set by an admin")
    ask(*own, stdin=b"set by an admin\nthe fourth password")


def test_a_secret_reaches_the_job_as_it_was_piped_in(ask, shared_host):
    body = "return list(ctx.settings['key'].encode())"
    shared_host.upload(plugin_zip("locked", body, settings={"key": {"secret": "key"}}))
    assert ask("secret", "list").row("key") == ["key", "default", "missing", "-", "locked.job"]
    for piped, stored in [(" pässword \r\n", " pässword "), ("BEGIN\nkey\nEND\n", "BEGIN\nkey\nEND\n")]:
        ask("secret", "set", "key", stdin=piped.encode())
        assert bytes(shared_host.run("locked.job")["value"]).decode() == stored
    assert "UTF-8" in ask("secret", "set", "key", stdin=b"p\xe4ss", expect=1).err
    assert "locked.job" in ask("secret", "delete", "key", expect=1).err
    ask("secret", "delete", "key", "--force")
    assert ask("secret", "list").row("key")[2] == "missing"


@pytest.mark.parametrize(
    "arguments",
    [
        ["secret", "set", "key", "hunter2"],
        ["secret", "set", "key=hunter2"],
        ["notifier", "set", "mail", "kind=email", "password=hunter2"],
    ],
)
def test_a_secret_on_the_command_line_is_refused_and_not_repeated(ask, arguments):
    error = ask(*arguments, expect=2).err
    assert "command line" in error
    assert "hunter2" not in error


def test_a_secret_lands_in_the_callers_only_group(ask, shared_host):
    one = shared_host.member("one", red="maintainer", blue="viewer").token
    both = shared_host.member("both", red="maintainer", blue="maintainer").token
    assert "of group red" in ask("secret", "set", "key", "--token", one, stdin=b"value").out
    assert "--group: blue, red" in ask("secret", "set", "key", "--token", both, stdin=b"value", expect=1).err


def test_a_notifier_is_set_tested_heard_from_and_deleted(ask, shared_host):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as syslog:
        syslog.bind(("127.0.0.1", 0))
        syslog.settimeout(60)
        keys = ["kind=syslog", f"address=127.0.0.1:{syslog.getsockname()[1]}", "jobs=loud.*"]
        ask("notifier", "set", "ops", *keys, "remind=4h")
        assert "no longer has: remind" in ask("notifier", "set", "ops", *keys).err
        ask("notifier", "test", "Ops")
        assert b"nothing is wrong" in syslog.recv(4096)
        shared_host.upload(plugin_zip("loud", "return False"))
        shared_host.run("loud.job")
        wait_for(
            lambda: re.search(r"ops +failure +sent +1 .*loud.job", ask("notifier", "deliveries", "ops").out)
        )
    assert ask("notifier", "list").row("ops")[1:7] == ["default", "syslog", "api", "0", "last", "sent"]
    ask("notifier", "delete", "ops")
    assert "no notifier" in ask("notifier", "test", "ops", expect=1).err


def test_console_prints_the_link_alone_on_stdout(ask, shared_host):
    assert re.fullmatch(rf"{shared_host.url}/enter/\S+\n", ask("console").out)
