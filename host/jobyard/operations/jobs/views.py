"""The answers about jobs."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from jobyard.operations.runs.views import RunView
from jobyard.operations.views import Time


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


class PreviewView(BaseModel):
    description: str
    timezone: str
    next: list[Time]
