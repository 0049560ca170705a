"""From an archive to a checked release on disk. Uploaded code is read here, but never imported."""

from jobyard.releases.archives.packing import pack
from jobyard.releases.bundled_plugins import bundled_plugins, example_plugins
from jobyard.releases.cache import ReleaseCache
from jobyard.releases.environments.installer import dependency_key
from jobyard.releases.manifest.reader import complete_manifest, read_manifest, suggested_filename

__all__ = [
    "ReleaseCache",
    "bundled_plugins",
    "complete_manifest",
    "dependency_key",
    "example_plugins",
    "pack",
    "read_manifest",
    "suggested_filename",
]
