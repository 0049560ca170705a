"""Plugins and jobs with no code, in the place of those that only a real host has."""

from collections.abc import Mapping

from jobyard.access.caller import system_caller
from jobyard.model.job_spec import Keys
from jobyard.model.manifest import Manifest
from jobyard.model.names import DEFAULT_GROUP
from jobyard.model.plugin import Plugin, Release
from jobyard.operations.changes.apply import apply_change
from jobyard.operations.changes.draft import Draft
from jobyard.operations.plugins.releases import draft_release
from jobyard.operations.services import Services

AUTHOR = system_caller("kit")
JOB: Keys = {"class": "stand_in:Job"}

_BASE_PLUGIN, _BASE_JOB = "_stand_in", "job"


def stand_in_for_plugin(
    services: Services,
    name: str,
    jobs: Mapping[str, Keys],
    group: str = DEFAULT_GROUP,
    *,
    bundled: bool = False,
) -> None:
    """It is never loaded, and has no `Settings` to check. It keeps the jobs that it had."""
    with services.store.read() as tx:
        earlier = tx.plugins.get(name)
        had = tx.plugins.live_release(earlier).manifest["jobs"] if earlier else {}
    manifest = Manifest(name=name, version="0", jobs=had | dict(jobs)).model_dump(mode="json")
    digest = f"stand_in_{len(manifest['jobs'])}"
    plugin = Plugin(name, group, digest, loaded=False, bundled=bundled, revision=0)
    release = Release(name, digest, "0", "", 0, manifest, {}, {}, "", "", AUTHOR.name, 0, 0, None)
    apply_change(
        services,
        AUTHOR,
        build=lambda draft: draft_release(draft, plugin, release),
        finish=lambda draft: draft.tx.plugins.put_release(release),
    )


def stand_in_for_job(services: Services, job_id: str, group: str = DEFAULT_GROUP) -> None:
    plugin, dot, name = job_id.partition(".")
    if dot:
        stand_in_for_plugin(services, plugin, {name: JOB}, group)
        return

    def build(draft: Draft) -> None:
        draft.edit(job_id, operator={"uses": f"{_BASE_PLUGIN}.{_BASE_JOB}", "group": group})

    stand_in_for_plugin(services, _BASE_PLUGIN, {_BASE_JOB: JOB | {"template": True}}, bundled=True)
    apply_change(services, AUTHOR, build, finish=lambda _: None)
