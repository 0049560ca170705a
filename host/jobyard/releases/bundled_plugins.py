"""The plugin projects that ship with jobyard."""

import tomllib
from pathlib import Path

from jobyard.releases.manifest.project_metadata import PYPROJECT


def _bundled_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    in_wheel = package / "bundled"
    return in_wheel if in_wheel.is_dir() else package.parents[1] / "plugins"


def _projects(parent: Path) -> dict[str, Path]:
    # Every start reads these, and `read_project` would import a large decoder that they do not need.
    files = sorted(parent.glob(f"*/{PYPROJECT}"))
    return {tomllib.loads(file.read_text("utf-8"))["project"]["name"]: file.parent for file in files}


def bundled_plugins() -> dict[str, Path]:
    return _projects(_bundled_folder())


def example_plugins() -> dict[str, Path]:
    return _projects(_bundled_folder() / "examples")
