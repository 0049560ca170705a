"""Hosts, the pause and jobyard.toml."""
