"""Builds `ctx.upstream` for one run."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from jobyard_runner.protocol import FileRef, Inputs, UpstreamMessage
from jobyard_sdk._upstream import Upstream, Upstreams

Fetch = Callable[[str, FileRef], Path]


class _Files(Mapping[str, Path]):
    """A file is fetched when its path is first asked for, since each item may need only one of many."""

    def __init__(self, stored: Mapping[str, FileRef], fetch: Fetch) -> None:
        self._stored = stored
        self._fetch = fetch

    def __getitem__(self, name: str) -> Path:
        if name not in self._stored:
            names = ", ".join(list(self._stored)[:10]) + ", …" * (len(self._stored) > 10)
            raise KeyError(f"that job attached no file named {name}; it attached {names or 'none'}")
        return self._fetch(name, FileRef(*self._stored[name]))

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __repr__(self) -> str:
        return f"<files {list(self._stored)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot fetch, so it gets the paths."""
        return dict, (dict(self),)


class _StoredUpstream(Upstream):
    """Each run parses its own copy of the value, and only if it reads it."""

    def __init__(self, stored: UpstreamMessage, fetch: Fetch) -> None:
        self.status, self.message, self.files = stored.status, stored.message, _Files(stored.files, fetch)
        self._json = stored.value

    @cached_property
    def value(self) -> Any:
        return json.loads(self._json)


def build_upstreams(inputs: Inputs, fetch: Fetch) -> Upstreams:
    results = {job: _StoredUpstream(stored, fetch) for job, stored in inputs.upstream.items()}
    return Upstreams(results, inputs.plugin, inputs.missing)
