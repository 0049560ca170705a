"""The commands that call a running host."""
