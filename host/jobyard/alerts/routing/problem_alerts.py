"""Alerts about the host itself."""

import hashlib

from jobyard.alerts.routing.router import alert_router, problem_matter
from jobyard.alerts.routing.run_alerts import LONGEST_TEXT
from jobyard.model.alert import Alert, Event, shorten
from jobyard.model.cluster import OpenProblem
from jobyard.store import Topic, Tx


def raise_problem(tx: Tx, key: str, message: str, *, group: str | None = None) -> None:
    """Shows it in `status`, and alerts if it is news."""
    if show_problem(tx, key, message, group):
        news = Alert(Event.HOST, shorten(message, LONGEST_TEXT), tx.now, group=group)
        with alert_router(tx) as post:
            post.tell(problem_matter(key), news, hashlib.sha256(message.encode()).hexdigest())


def show_problem(tx: Tx, key: str, message: str, group: str | None) -> bool:
    """Returns whether it is news."""
    if news := tx.cluster.put_problem(OpenProblem(key, message, tx.now, group)):
        tx.notify(Topic.CHANGES)
    return news


def clear_problem(tx: Tx, key: str, message: str) -> None:
    """If there was one, whoever heard of it hears that it is over."""
    if tx.cluster.clear_problem(key):
        tx.notify(Topic.CHANGES)
        with alert_router(tx) as post:
            matter = problem_matter(key)
            for group in {
                memory.latest.group for memory in post.memories(matter).values() if memory.signature
            }:
                post.tell(matter, Alert(Event.RECOVERY, message, tx.now, group=group))


def report_event(tx: Tx, message: str, *, group: str | None = None, job: str | None = None) -> None:
    """An alert that has no recovery. With no group, it is for admins' notifiers."""
    message = message.encode(errors="replace").decode()  # it may hold a file's name, which is any bytes
    with alert_router(tx) as post:
        post.tell_once(Alert(Event.HOST, shorten(message, LONGEST_TEXT), tx.now, group=group, job=job))
