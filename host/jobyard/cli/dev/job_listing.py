"""Prints a job with its schedule."""

from jobyard.cli.dev.next_times import format_time, this_second
from jobyard.cli.output import say
from jobyard.model.job_spec import JobSpec
from jobyard.operations.jobs.views import JobView
from jobyard.schedules import parse_timetable


def spec_of(job: JobView) -> JobSpec:
    return JobSpec.parse(
        job.model_dump(include={"settings", "env", "labels"}) | {"schedule": job.schedule or []}
    )


def show_job(job: JobView, times: int) -> None:
    timetable = parse_timetable(spec_of(job).schedule, job.timezone)
    notes = [job.timezone] * bool(job.schedule) + ["not enabled"] * (not job.enabled)
    say(f"  {job.id}: {job.schedule_description}" + (f" ({', '.join(notes)})" if notes else ""))
    upcoming = timetable.upcoming(this_second(), max(times, 1))
    for time in upcoming[:times]:
        say(f"    {format_time(time, timetable.zone)}")
    if job.schedule and not upcoming:
        say("    It does not fire again.", "yellow")
