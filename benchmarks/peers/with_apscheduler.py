"""Usage: with_apscheduler.py WORK FILE COUNT. Its workers are forked, which gives the fastest restart."""

import os
import sys
import time
from datetime import UTC, datetime
from multiprocessing import get_context

from apscheduler.executors.pool import ProcessPoolExecutor
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler


def main(work, path, count):
    context = get_context("spawn" if os.environ.get("SPAWN") else "fork")
    scheduler = BackgroundScheduler(
        jobstores={"default": SQLAlchemyJobStore(url="sqlite:///jobs.db")},
        executors={"default": ProcessPoolExecutor(4, {"mp_context": context})},
        job_defaults={"misfire_grace_time": None},
        timezone=UTC,
    )
    scheduler.start()
    if work == "once":
        scheduler.add_job("work:record", args=[path])
    else:
        for _ in range(4):
            scheduler.add_job("time:sleep", args=[0.5])
        time.sleep(2)
    if work == "idle":
        scheduler.add_job("work:record", args=[path])
    elif work == "tick":
        scheduler.add_job("work:record", "cron", second="*", args=[path])
    elif work in ("burst", "rate"):
        due = int(time.time() + 2 + count * 0.004)
        for _ in range(count):
            scheduler.add_job(
                "work:record", "date", run_date=datetime.fromtimestamp(due, UTC), args=[path, due]
            )
        assert time.time() < due, "the jobs were not all added in time"
    time.sleep(600)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
