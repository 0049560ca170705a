"""Commands for plugin authors. None needs a running host."""
