"""Moves a plugin's data folder when the plugin moves to another group."""

import logging
from pathlib import Path

from jobyard.model.plugin import Plugin

log = logging.getLogger("jobyard.engine")


def move_data_folder(root: Path, plugin: Plugin) -> None:
    if plugin.moved_from and (source := root / plugin.moved_from / plugin.name).is_dir():
        target = root / plugin.group / plugin.name
        try:
            target.parent.mkdir(mode=0o700, exist_ok=True)
            target.mkdir(mode=0o700, exist_ok=True)
            for path in source.iterdir():
                path.rename(target / path.name)
            source.rmdir()
        except OSError as error:
            log.error("the data of %s cannot be moved to %s: %s", plugin.name, target, error)
