"""What the graph of a pipeline shows of each step."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from jobyard.operations.pipelines.views import ExecutionView, PipelineJobView, StepView
from jobyard.web.console.graph_layout import MAX_WIDTH, Box, Layout, Link, lay_out
from jobyard.web.console.steps import StepProgress, step_progress, step_status, upstreams_of

_CHARACTER_WIDTH = 7.3
_LABEL_PADDING = 42
_MIN_WIDTH = 124
_MIN_WIDTH_WITH_PROGRESS = 164
_MAX_LABEL = 30


class GraphStep(NamedTuple):
    job: str
    label: str
    box: Box
    upstreams: dict[str, list[str]]
    status: str
    progress: StepProgress | None
    url: str


class Graph(NamedTuple):
    layout: Layout
    steps: list[GraphStep]
    kinds: set[str]  # of its links
    may_shrink: bool  # to fit the page, and still be legible


def draw_graph(jobs: Sequence[PipelineJobView | StepView], execution: ExecutionView | None) -> Graph:
    """The steps have their states in `execution`. Upstreams that are not among `jobs` are drawn too."""
    upstreams = {job.job: job.upstreams for job in jobs}
    ids = tuple(dict.fromkeys(each for job in jobs for each in (*upstreams_of(job), job.job)))
    links = tuple(
        Link(upstream, job, kind)
        for job, keys in upstreams.items()
        for kind, named in keys.items()
        for upstream in named
        if kind != "after" or upstream not in keys.get("for_each", ())
    )
    steps = {step.job: step for step in execution.steps} if execution else {}
    labels, kinds = short_names(ids), {link.kind for link in links}
    has_progress = "for_each" in kinds or any(map(step_progress, steps.values()))
    width = round(max(map(len, labels.values())) * _CHARACTER_WIDTH) + _LABEL_PADDING
    layout = lay_out(ids, links, max(width, _MIN_WIDTH_WITH_PROGRESS if has_progress else _MIN_WIDTH))

    def draw(job: str) -> GraphStep:
        common = job, labels[job], layout.steps[job], upstreams.get(job, {})
        if execution and (step := steps.get(job)):
            return GraphStep(*common, step_status(step), step_progress(step), step_url(step, execution))
        return GraphStep(*common, "not included" if execution else "no runs yet", None, f"/jobs/{job}")

    return Graph(layout, list(map(draw, ids)), kinds, layout.width <= MAX_WIDTH * 1.1)


def step_url(step: StepView, execution: ExecutionView) -> str:
    """Its run, or the list of its runs, or else its row on the execution's page."""
    if step.run is None:
        return f"/executions/{execution.id}#step-{step.job}"
    return f"/executions/{execution.id}?step={step.job}#runs" if step_progress(step) else f"/runs/{step.run}"


def short_names(jobs: Collection[str]) -> dict[str, str]:
    """Without the plugin, if all have the same. A long name loses its middle, since names often differ at the end."""
    is_one_plugin = len({job.partition(".")[0] for job in jobs}) == 1
    half = _MAX_LABEL // 2
    return {
        job: name if len(name) <= _MAX_LABEL else f"{name[: half - 1]}…{name[-half:]}"
        for job in jobs
        for name in [job.split(".", 1)[-1] if is_one_plugin else job]
    }
