"""Rules that say who hears what, an outbox in the database, and the channels that deliver it."""

from jobyard.alerts.alerter import Alerter
from jobyard.alerts.expectations import check_expect
from jobyard.alerts.kinds import check_notifier
from jobyard.alerts.lateness import late_jobs
from jobyard.alerts.notifiers import secret_users, set_file_notifiers, uncovered_jobs
from jobyard.alerts.outcomes import close_standings, forget_jobs, record_outcomes
from jobyard.alerts.problems import clear_problem, raise_problem, report_event

__all__ = [
    "Alerter",
    "check_expect",
    "check_notifier",
    "clear_problem",
    "close_standings",
    "forget_jobs",
    "late_jobs",
    "raise_problem",
    "record_outcomes",
    "report_event",
    "secret_users",
    "set_file_notifiers",
    "uncovered_jobs",
]
