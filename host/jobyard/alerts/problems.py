"""Alerts about the host itself."""

import hashlib

from jobyard.alerts.outcomes import LONGEST_TEXT
from jobyard.alerts.post import posting, problem_matter
from jobyard.model.alert import Alert, Event, shorten
from jobyard.model.records import Problem
from jobyard.store import Topic, Tx


def raise_problem(tx: Tx, key: str, message: str, *, group: str | None = None) -> None:
    """Shows it in `status`, and alerts if it is news."""
    if show_problem(tx, key, message, group):
        news = Alert(Event.HOST, shorten(message, LONGEST_TEXT), tx.now, group=group)
        with posting(tx) as post:
            post.tell(problem_matter(key), news, hashlib.sha256(message.encode()).hexdigest())


def show_problem(tx: Tx, key: str, message: str, group: str | None) -> bool:
    """Returns whether it is news."""
    if news := tx.cluster.put_problem(Problem(key, message, tx.now, group)):
        tx.announce(Topic.CHANGES)
    return news


def clear_problem(tx: Tx, key: str, message: str) -> None:
    """If there was one, whoever heard of it hears that it is over."""
    if tx.cluster.clear_problem(key):
        tx.announce(Topic.CHANGES)
        with posting(tx) as post:
            matter = problem_matter(key)
            for group in {
                memory.latest.group for memory in post.memories(matter).values() if memory.signature
            }:
                post.tell(matter, Alert(Event.RECOVERY, message, tx.now, group=group))


def report_event(tx: Tx, message: str, *, group: str | None = None, job: str | None = None) -> None:
    """An alert that has no recovery. With no group, it is for admins' notifiers."""
    message = message.encode(errors="replace").decode()  # it may hold a file's name, which is any bytes
    with posting(tx) as post:
        post.tell_once(Alert(Event.HOST, shorten(message, LONGEST_TEXT), tx.now, group=group, job=job))
