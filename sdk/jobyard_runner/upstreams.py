"""Builds `ctx.upstream` for one run."""

import json
from functools import cached_property
from typing import Any

from jobyard_runner.protocol import Inputs, UpstreamMessage
from jobyard_sdk._upstream import Upstream, Upstreams


class _StoredUpstream(Upstream):
    """Each run parses its own copy of the value, and only if it reads it."""

    def __init__(self, stored: UpstreamMessage) -> None:
        self.status, self.message, self.files = stored.status, stored.message, {}
        self._json = stored.value

    @cached_property
    def value(self) -> Any:
        return json.loads(self._json)


def build_upstreams(inputs: Inputs) -> Upstreams:
    results = {job: _StoredUpstream(stored) for job, stored in inputs.upstream.items()}
    return Upstreams(results, inputs.plugin, inputs.missing)
