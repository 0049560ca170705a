"""What operations answer with. The API sends these as JSON, and the console renders them."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema

from jobyard.model.instants import rfc3339
from jobyard.model.people import Role
from jobyard.model.status import Status

T = TypeVar("T")

# Microseconds in Python, RFC 3339 in JSON.
Time = Annotated[
    int, PlainSerializer(rfc3339, when_used="json"), WithJsonSchema({"type": "string", "format": "date-time"})
]


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: str | None = None


class RunView(BaseModel):
    id: int
    job: str
    group: str
    release: str | None
    host: str | None
    trigger: str
    attempt: int
    shard: int
    shards: int
    scheduled_for: Time
    started_at: Time | None
    finished_at: Time | None
    status: Status
    code: int | None
    message: str = Field(description="The result's; before that, the latest progress or why the run waits.")
    detail: str
    value: Any
    metrics: dict[str, int | float]
    progress: float | None
    cpu_seconds: float | None
    peak_memory: int | None
    settings: dict[str, Any] | None = Field(description="What was overridden for this run alone.")


class JobView(BaseModel):
    model_config = ConfigDict(populate_by_name=True)

    id: str
    plugin: str
    group: str
    state: Literal["started", "stopped", "unloaded"]
    next_run_at: Time | None
    last_run: RunView | None = Field(description="The latest that has ended, without its detail and value.")
    running: int
    queued: int
    late: str | None = Field(description="Which expectation it is breaking.")
    schedule_description: str

    job_class: str = Field(serialization_alias="class", validation_alias="class")
    uses: str | None = None
    template: bool = False
    description: str = ""
    settings: dict[str, Any] = {}
    env: dict[str, Any] = {}
    enabled: bool = True
    schedule: Any = None
    timezone: str
    after: str | list[str] | None = None
    after_any: str | list[str] | None = None
    timeout: str | None = None
    grace: str = "5s"
    memory: str | None = None
    overlap: str = "skip"
    missed: str = "once"
    missed_within: str | None = None
    retry: Any = None
    ignore: Any = None
    expect: Any = None
    hosts: str = "any"
    labels: str | list[str] = []
    shards: int = 1


class JobDetail(JobView):
    sources: dict[str, str] = Field(
        description="For each key that is set, and each `settings.NAME` and `env.NAME`: "
        "manifest, operator, file or defaults."
    )
    settings_schema: dict[str, Any] | None


class TemplateView(BaseModel):
    """What a new job can use."""

    id: str
    group: str | None = Field(description="None for a bundled one, which any group may use.")
    description: str
    settings: dict[str, Any]
    settings_schema: dict[str, Any] | None


class StateView(BaseModel):
    shard: int
    host: str | None
    state: dict[str, Any]


class WorkerView(BaseModel):
    pid: int
    host: str
    release: str
    group: str
    run: int | None
    memory: int | None


class HostOutcome(BaseModel):
    name: str
    ok: bool
    error: str | None = None
    warning: str | None = Field(default=None, description="It was done, but a teardown failed.")


class PluginView(BaseModel):
    name: str
    version: str
    release: str
    group: str
    description: str
    bundled: bool
    state: Literal["loaded", "unloaded", "failed"]
    errors: dict[str, str] = Field(description="By host: why it cannot load this release.")
    jobs: list[str]
    workers: list[WorkerView]


class UploadView(PluginView):
    unchanged: bool = Field(description="These bytes were live already.")
    added: list[str]
    changed: list[str]
    removed: list[str]
    hosts: list[HostOutcome]


class ReleaseView(BaseModel):
    release: str
    version: str
    live: bool
    size: int
    uploaded_at: Time
    uploaded_by: str
    dependencies: list[str]


class CommandView(BaseModel):
    jobs: list[str]
    plugins: list[str]
    hosts: list[HostOutcome]


class HostView(BaseModel):
    name: str
    state: Literal["live", "draining", "silent", "stopped", "lost"]
    labels: list[str]
    url: str | None
    version: str
    confinement: str
    capacity: int
    running: int | None = Field(description="For admins only.")
    started_at: Time
    problems: list[str]


class ProblemView(BaseModel):
    kind: str
    message: str
    since: Time | None


class PauseView(BaseModel):
    paused: bool
    until: Time | None


class StatusView(BaseModel):
    now: Time
    timezone: str
    pause: PauseView
    problems: list[ProblemView]
    uncovered: list[str] = Field(description="Jobs whose failure no notifier would report.")
    hosts: list[HostView]
    jobs: list[JobView]


class PreviewView(BaseModel):
    description: str
    timezone: str
    next: list[Time]


class Spread(BaseModel):
    p50: float
    p95: float
    max: float


class StatsView(BaseModel):
    """Over a job's latest runs."""

    job: str
    runs: int
    since: Time | None
    statuses: dict[str, int]
    success_rate: float | None = Field(description="Of the runs that were not skipped or cancelled.")
    duration_seconds: Spread | None
    lateness_seconds: Spread | None
    cpu_seconds: Spread | None
    peak_memory: Spread | None


class GroupView(BaseModel):
    name: str
    trusted: bool


class UserView(BaseModel):
    name: str
    admin: bool
    roles: dict[str, Role]


class TokenView(BaseModel):
    id: str
    user: str
    name: str
    created_at: Time
    expires_at: Time | None


class NewTokenView(TokenView):
    token: str


class SecretView(BaseModel):
    group: str
    name: str
    missing: bool = Field(description="It is named by a job or notifier, but has no value.")
    updated_at: Time | None
    updated_by: str | None
    jobs: list[str]
    notifiers: list[str]


class AuditView(BaseModel):
    id: int
    at: Time
    user: str
    action: str
    target: str
    group: str | None
    outcome: str
    detail: str
