"""Which hosts can take a run."""

from collections.abc import Sequence

from jobyard.model.cluster import Cluster, Host
from jobyard.model.job_spec import JobSpec
from jobyard.model.plugin import Plugin
from jobyard.model.secret_refs import has_encrypted


def obstacle(
    host: Host, spec: JobSpec, plugin: Plugin, group: str, cluster: Cluster, hosts: Sequence[Host]
) -> str | None:
    """Why this host, by its last report, cannot take the job's runs. `hosts` are those that are up."""
    if lacking := spec.labels.difference(host.labels):
        return f"{host.name} lacks the label {', '.join(sorted(lacking))}"
    if failure := host.failure(plugin.name, group):
        return f"{host.name} cannot load {plugin.name}: {failure.splitlines()[0]}"
    if host.applied < plugin.revision or plugin.name in host.loading:
        return f"{host.name} is loading {plugin.name}"
    if lacks_key(host, spec, cluster, hosts):
        return f"{host.name} has the wrong secret key"
    return None


def lacks_key(host: Host, spec: JobSpec, cluster: Cluster, hosts: Sequence[Host]) -> bool:
    """Whether to leave the run to a host that has the secret key. If none has, it fails here and alerts."""
    if cluster.key_id in (None, host.key_id) or spec.hosts == "all":
        return False
    if not (spec.secrets or has_encrypted(spec.settings)):
        return False
    return any(other.key_id == cluster.key_id and spec.labels.issubset(other.labels) for other in hosts)
