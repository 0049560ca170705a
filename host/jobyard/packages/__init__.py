"""From an archive to a checked release on disk. Uploaded code is read here, but never imported."""

from jobyard.packages.bundled import bundled_plugins, example_plugins
from jobyard.packages.environments import Installed, dependency_key
from jobyard.packages.manifest import complete_manifest, read_manifest, suggested_filename
from jobyard.packages.packing import Packed, pack
from jobyard.packages.store import PluginStore

__all__ = [
    "Installed",
    "Packed",
    "PluginStore",
    "bundled_plugins",
    "complete_manifest",
    "dependency_key",
    "example_plugins",
    "pack",
    "read_manifest",
    "suggested_filename",
]
