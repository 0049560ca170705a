"""The author's kit. None of it needs a running host."""
