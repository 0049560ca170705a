"""The inputs that `jobyard dev` is given on its command line."""

import json
from dataclasses import dataclass, field

from jobyard.model.errors import Refused, did_you_mean
from jobyard.model.job import ResolvedJob
from jobyard.model.names import normalise_job_id
from jobyard_runner.protocol import Inputs, UpstreamMessage


@dataclass(frozen=True)
class GivenInputs:
    """All but the due time are JSON."""

    scheduled_for: str | None = None
    payload: str | None = None
    item: str | None = None
    upstream: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        upstream = {f"--upstream {name}": text for name, text in self.upstream.items()}
        for option, text in ({"--payload": self.payload, "--item": self.item} | upstream).items():
            try:
                json.dumps(json.loads("null" if text is None else text), allow_nan=False)
            except (ValueError, RecursionError):
                examples = """'{"day": 3}', '[1, 2]' or '"text"'"""
                raise Refused(f"{option} is not JSON; write it in single quotes, like {examples}") from None

    def for_one_step(self, job: ResolvedJob) -> Inputs:
        if job.spec.for_each and self.item is None:
            raise Refused(
                f"{job.id} runs for each item of {job.spec.for_each}; give it one with --item JSON, "
                f"or use --pipeline with the first job"
            )
        if self.item is not None and not job.spec.for_each:
            raise Refused(f"{job.id} has no for_each, and so no item; leave out --item")
        results = {
            _upstream_id(job, name): UpstreamMessage("ok", "", value) for name, value in self.upstream.items()
        }
        missing = {
            name: f"--once runs no other job; pass --upstream {name}=JSON, or use --pipeline with the first job"
            for name in job.spec.upstreams
            if name not in results
        }
        return Inputs(0, job.plugin, self.payload, results, missing)


def _upstream_id(job: ResolvedJob, written: str) -> str:
    name, known = normalise_job_id(written), list(job.spec.upstreams)
    for job_id in (name, f"{job.plugin}.{name}"):
        if job_id in known:
            return job_id
    hint = did_you_mean(f"{job.plugin}.{name}", known) or f"; it follows {', '.join(known) or 'no job'}"
    raise Refused(f'--upstream: {job.id} does not follow "{written}"{hint}')
