"""Draws a pipeline as a tree, or as a Mermaid flowchart.

Both take the `jobs` of GET /jobs/{id}/pipeline. Each needs `job` and `upstreams`, and may have `schedule` and
`is_stopped`.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jobyard.cli.output import one_line

Job = Mapping[str, Any]

# A deeper branch goes on in a tree of its own, so that a long chain stays on the screen.
_MAX_DEPTH = 12
# Mermaid reads a label as HTML and Markdown. An underscore inside a word means nothing in either.
_UNSAFE_IN_LABEL = re.compile(r"[^A-Za-z0-9 .,_-]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")


def as_tree(jobs: Sequence[Job]) -> str:
    """A join is named under each of its upstreams, and what follows it is drawn under the last."""
    by_id, followers = _by_id(jobs), _followers(jobs)
    upstream_count = Counter(job for each in followers.values() for job in each)
    undrawn_links = upstream_count.copy()
    roots = [(job, _notes(by_id[job])) for job in by_id if not upstream_count[job]]
    lines: list[str] = []

    def branches(job: str, indent: str) -> Iterator[tuple[str, list[str], str, bool]]:
        """The last first, for a stack."""
        for number, (follower, keys) in enumerate(reversed(followers.get(job, {}).items())):
            yield follower, keys, indent, number == 0

    for root, notes in roots:  # it grows
        lines.append(_titled(root, notes))
        pending = list(branches(root, ""))
        while pending:
            job, keys, indent, is_last = pending.pop()
            undrawn_links[job] -= 1
            notes = [key for key in keys if keys != ["after"]]
            if undrawn_links[job]:
                notes.append("see below")
            else:
                notes += [f"joins {upstream_count[job]} jobs"] * (upstream_count[job] > 1)
                notes += _notes(by_id[job])
                if len(indent) // 3 + 1 < _MAX_DEPTH:
                    pending += branches(job, indent + ("   " if is_last else "│  "))
                elif job in followers:
                    notes.append("continued below")
                    roots.append((job, ["continued"]))
            lines.append(indent + ("└─ " if is_last else "├─ ") + _titled(job, notes))
    return "\n".join(lines)


def as_mermaid(jobs: Sequence[Job]) -> str:
    by_id = _by_id(jobs)
    nodes = {job: f"n{number}" for number, job in enumerate(by_id)}  # a job could be named "end"
    lines = [f'{nodes[name]}["{_label([name, *_notes(job)])}"]' for name, job in by_id.items()]
    for upstream, followers in _followers(jobs).items():
        for job, keys in followers.items():
            arrow = "-.->" if keys == ["after_failure"] else "-->"
            label = "" if keys == ["after"] else f'|"{_label(keys)}"|'
            lines.append(f"{nodes[upstream]} {arrow}{label} {nodes[job]}")
    return "\n    ".join(["flowchart LR", *lines])


def _by_id(jobs: Sequence[Job]) -> dict[str, Job]:
    """Includes the upstreams that are only named, such as those of another plugin or group."""
    by_id = {job["job"]: job for job in jobs}
    return by_id | {upstream: {} for upstream in _followers(jobs) if upstream not in by_id}


def _followers(jobs: Sequence[Job]) -> dict[str, dict[str, list[str]]]:
    """By upstream and then by follower, the keys that link them."""
    followers: dict[str, dict[str, list[str]]] = {}
    for job in jobs:
        for key, upstreams in job["upstreams"].items():
            for upstream in dict.fromkeys(upstreams):
                followers.setdefault(upstream, {}).setdefault(job["job"], []).append(key)
    return followers


def _notes(job: Job) -> list[str]:
    return list(filter(None, [job.get("schedule"), job.get("is_stopped") and "stopped"]))


def _titled(job: str, notes: list[str]) -> str:
    return one_line(f"{job} ({'; '.join(notes)})" if notes else job)


def _label(lines: list[str]) -> str:
    return "<br>".join(
        _UNSAFE_IN_LABEL.sub(lambda found: f"#{ord(found[0])};", one_line(line)) for line in lines
    )
