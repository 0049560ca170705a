"""Teams on a real host, and requests that are sent piece by piece."""

import http.client
import itertools
import json
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.support.hosts import Api

_numbers = itertools.count()


class Team(Api):
    """The maintainer of a new group. The name `group` is unique, so tests can use it as a prefix."""

    def __init__(self, host, word="team"):
        self.group = f"{word}{next(_numbers):03}"
        super().__init__(host, host.member(self.group, **{self.group: "maintainer"}).token)

    def colleague(self, role):
        return self._host.member(f"{self.group}_{role}", **{self.group: role})

    def set_secret(self, name, value):
        self.put(f"/groups/{self.group}/secrets/{name}", {"value": value}, 204)

    def shell_job(self, name, command="true", **keys):
        job = {"id": f"{self.group}_{name}", "uses": "shell.command", "settings": {"command": command}}
        return self.post("/jobs", job | keys, 201)["id"]


def require_confinement(host):
    confinement = host.items("/hosts")[0]["confinement"]
    if confinement.startswith("none"):
        pytest.skip(f"a team's code is refused here, since confinement is {confinement}")
    return confinement


def begin(host, method, path, token=None, **headers):
    """A connection on which the head of a request has been sent, and nothing else."""
    connection = http.client.HTTPConnection(urlsplit(host.url).netloc, timeout=30)
    connection.putrequest(method, path)
    for name, value in (headers | ({"Authorization": f"Bearer {token}"} if token else {})).items():
        connection.putheader(name.replace("_", "-"), value)
    connection.endheaders()
    return closing(connection)


def events(stream):
    """The name and data of each server-sent event."""
    name = None
    for line in stream.iter_lines(decode_unicode=True):
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield name, json.loads(line.removeprefix("data: "))


def assert_is_problem(reply, *statuses):
    assert reply.status_code in statuses, f"{reply.request.method} {reply.url[:200]}: {reply.text[:500]}"
    assert reply.headers["content-type"] == "application/problem+json"
    problem = reply.json()
    assert problem["status"] == reply.status_code
    assert problem["type"] and problem["title"] and problem["detail"]
    return problem["detail"]
