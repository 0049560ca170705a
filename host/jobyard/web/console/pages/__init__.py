"""The routes of the console."""

from jobyard.web.console.pages import (
    account,
    job_forms,
    jobs,
    notifiers,
    overview,
    people,
    plugins,
    runs,
    secrets,
)

ROUTERS = [
    module.router
    for module in (overview, jobs, job_forms, runs, plugins, notifiers, secrets, people, account)
]
