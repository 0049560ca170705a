"""The doors that are files: the drop folder and jobyard.toml."""

from jobyard.watch.config_file import ConfigWatcher, read_config_file
from jobyard.watch.drop_folder import DropFolder

__all__ = ["ConfigWatcher", "DropFolder", "read_config_file"]
