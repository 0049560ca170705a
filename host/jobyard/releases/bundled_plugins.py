"""The plugin projects that ship with jobyard."""

from pathlib import Path

from jobyard.releases.manifest.project_metadata import PYPROJECT, read_project


def _bundled_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "bundled"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "plugins"


def _projects(parent: Path) -> dict[str, Path]:
    folders = sorted(manifest.parent for manifest in parent.glob(f"*/{PYPROJECT}"))
    return {read_project(folder).name or folder.name: folder for folder in folders}


def bundled_plugins() -> dict[str, Path]:
    return _projects(_bundled_folder())


def example_plugins() -> dict[str, Path]:
    return _projects(_bundled_folder() / "examples")
