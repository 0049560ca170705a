"""Starting worker processes, on each platform."""
