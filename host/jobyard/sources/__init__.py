"""Changes that arrive as files: the drop folder and jobyard.toml."""

from jobyard.sources.config_file import ConfigWatcher, read_config_file
from jobyard.sources.drop_folder import DropFolder

__all__ = ["ConfigWatcher", "DropFolder", "read_config_file"]
