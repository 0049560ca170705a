"""What a new worker is told."""

import secrets
from collections.abc import Sequence

from jobyard.model.job_spec import JobSpec
from jobyard.model.run_request import PoolSpec
from jobyard.workers.fleet_context import FleetContext
from jobyard.workers.launchers.env_vars import FOR_CHILD_PYTHONS, passed_variables
from jobyard.workers.output.pipe_and_journal import raise_open_file_limit
from jobyard_runner.protocol import Hello, PluginCode, SandboxPolicy

_CLASS_ATTRIBUTES = [key for key in JobSpec.known_keys() if key not in ("class", "uses", "group")]
# Any of these may be a link to somewhere else.
_IN_HOME = ("", "state", "state/data", "plugin_store", "uploads", "jobyard.toml")


def plugin_of(code: PoolSpec, classes: Sequence[str], search: Sequence[str] = ()) -> PluginCode:
    return PluginCode(
        root=str(code.root.absolute()),
        import_paths=[str((code.root / path).absolute()) for path in code.import_paths],
        site_packages=str(code.site_packages.absolute()) if code.site_packages else None,
        data_dir=str(code.data_dir.absolute()),
        classes=list(classes),
        search=list(search),
    )


def write_up(code: PoolSpec, plugin: PluginCode, services: FleetContext, describe: bool) -> Hello:
    identity, curve = services.channel.new_credentials()
    passed = {} if code.confined else passed_variables(services.pass_env)
    return Hello(
        identity=identity,
        address=services.channel.address,
        curve=curve,
        plugin=plugin,
        sandbox=_walls(code, services) if code.confined else None,
        env=FOR_CHILD_PYTHONS | passed,
        job_keys=_CLASS_ATTRIBUTES if describe else None,
        load_timeout=services.limits.load_timeout,
        open_files=raise_open_file_limit(),
    )


def _walls(code: PoolSpec, services: FleetContext) -> SandboxPolicy:
    hidden = [*(services.home / name for name in _IN_HOME), *services.channel.folders]
    return SandboxPolicy(
        temp=str(services.channel.folder / secrets.token_hex(6)),
        read=[str(path.absolute()) for path in code.read],
        write=[str(path.absolute()) for path in code.write],
        hidden=[str(path) for path in hidden],
    )
