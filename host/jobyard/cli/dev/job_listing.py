"""A plugin's jobs, as the kit shows them."""

from jobyard.cli.dev.next_times import spell_time, this_second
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
    remarks = [job.timezone] * bool(job.schedule) + ["not enabled"] * (not job.enabled)
    say(f"  {job.id}: {job.schedule_description}" + (f" ({', '.join(remarks)})" if remarks else ""))
    upcoming = timetable.upcoming(this_second(), max(times, 1))
    for time in upcoming[:times]:
        say(f"    {spell_time(time, timetable.zone)}")
    if job.schedule and not upcoming:
        say("    It does not fire again.", "yellow")
