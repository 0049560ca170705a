"""Running a job now, editing one, and making one from a template."""

from dataclasses import replace

from fastapi import APIRouter, Response

from jobyard.model.accounts import Role
from jobyard.model.errors import Refused
from jobyard.model.job_spec import Keys
from jobyard.operations.cluster import cluster_state
from jobyard.operations.jobs import job_editing, job_reading
from jobyard.operations.jobs.views import JobDetail, TemplateView
from jobyard.operations.paging import offset_page
from jobyard.operations.runs import run_control
from jobyard.web.console.forms import Field, FieldKind, Form, Section, Sent
from jobyard.web.console.job_fields import changed_keys, job_sections, settings_section
from jobyard.web.console.pages.people import group_field
from jobyard.web.console.rendering import AtDesk, render

router = APIRouter()

_PREVIEWED = 5
_TEMPLATES = 30


def _overrides(job: JobDetail) -> Section:
    # For one run, each value that is set is alike: it can be replaced, but not taken away.
    sources = {f"settings.{name}": "manifest" for name in job.settings}
    section = settings_section(job.settings, sources, job.settings_schema)
    return replace(section, help=f"Changes hold for this run alone. {section.help}")


@router.get("/jobs/{job_id}/run")
def run_form(desk: AtDesk, job_id: str) -> Response:
    job = desk.do(job_reading.get_job, job_id)
    desk.caller.require(Role.OPERATOR, job.group)
    hint = f"To redo a past time: like 2027-01-31 06:00, in {job.timezone}."
    sections = [Section("Time", [Field("scheduled_for", "Run as of", hint, placeholder="Now")])]
    if desk.caller.may(Role.MAINTAINER, job.group) and (settings := _overrides(job)).fields:
        sections.insert(0, settings)
    form = Form(f"Run {job.id}", f"/jobs/{job.id}/run", "Run now", sections, f"/jobs/{job.id}")
    return desk.page("form.html", form=form)


@router.post("/jobs/{job_id}/run")
def run_now(desk: AtDesk, job_id: str, typed: Sent) -> Response:
    job = desk.do(job_reading.get_job, job_id)
    settings = changed_keys([_overrides(job)], typed).get("settings")
    run = desk.do(run_control.run_now, job.id, settings, typed.text("scheduled_for").strip() or None)
    return desk.done("", f"/runs/{run.id}")


def _sections_of(job: JobDetail) -> list[Section]:
    keys = {key: value for key, value in job if key in job.sources or key in ("settings", "env", "timezone")}
    return job_sections(keys, job.sources, job.settings_schema)


@router.get("/jobs/{job_id}/edit")
def edit_form(desk: AtDesk, job_id: str) -> Response:
    job = desk.do(job_reading.get_job, job_id)
    desk.caller.require(Role.MAINTAINER, job.group)
    intro = "What you change here outlasts upgrades of the plugin. The rest goes on following its manifest."
    form = Form(f"Edit {job.id}", f"/jobs/{job.id}/edit", "Save", _sections_of(job), f"/jobs/{job.id}", intro)
    return desk.page("form.html", form=form, with_sources=True)


@router.post("/jobs/{job_id}/edit")
def edit_job(desk: AtDesk, job_id: str, typed: Sent) -> Response:
    job = desk.do(job_reading.get_job, job_id)
    keys = changed_keys(_sections_of(job), typed)
    desk.do(job_editing.edit_job, job.id, keys)
    return desk.done(f"Saved {job.id}." if keys else "Nothing was changed.", f"/jobs/{job.id}")


@router.post("/schedules/preview")
def preview(desk: AtDesk, typed: Sent) -> Response:
    """A schedule that is half typed is no error of the request."""
    try:
        schedule = typed.value(Field("schedule", "Schedule", kind=FieldKind.SCHEDULE))
        zone = typed.text("timezone").strip() or None
        view = desk.do(cluster_state.preview, schedule, zone, None, _PREVIEWED) if schedule else None
    except Refused as error:
        return render("preview.html", view=None, error=str(error))
    return render("preview.html", view=view, error="")


@router.get("/templates")
def list_templates(desk: AtDesk, q: str = "", cursor: str = "") -> Response:
    words = q[:200].casefold().split()
    found = [
        template
        for template in desk.do(job_reading.list_templates)
        if desk.caller.may(Role.MAINTAINER, template.group)
        or (template.group is None and desk.caller.maintains_anything)
        if all(word in f"{template.id} {template.description}".casefold() for word in words)
    ]
    return desk.page("templates.html", templates=offset_page(found, cursor, _TEMPLATES), q=q, cursor=cursor)


def _new_sections(template: TemplateView) -> list[Section]:
    sources = {f"settings.{name}": "manifest" for name in template.settings}
    sections = job_sections({"settings": template.settings}, sources, template.settings_schema)
    return [replace(s, folded=s.title not in ("When it runs", "Settings")) for s in sections]


@router.get("/templates/{template_id}")
def new_job_form(desk: AtDesk, template_id: str) -> Response:
    template = desk.do(job_reading.get_template, template_id)
    names = [Field("id", "Name", "Letters, digits, _ and -.", required=True)]
    if template.group is None:
        names.append(group_field(desk))
    else:
        desk.caller.require(Role.MAINTAINER, template.group)
    sections = [Section("", names), *_new_sections(template)]
    action, title = f"/templates/{template.id}", f"New job from {template.id}"
    return desk.page(
        "form.html", form=Form(title, action, "Create job", sections, "/templates", template.description)
    )


@router.post("/templates/{template_id}")
def create_job(desk: AtDesk, template_id: str, typed: Sent) -> Response:
    template = desk.do(job_reading.get_template, template_id)
    # A blank schedule means on demand, as the form says, and not that of the job which it uses.
    keys: Keys = {"uses": template.id, "group": typed.get("group"), "schedule": []}
    job = desk.do(
        job_editing.create_job, typed.text("id"), keys | changed_keys(_new_sections(template), typed)
    )
    return desk.done(f"Created {job.id}.", f"/jobs/{job.id}")
