"""Workers that the host spawns, on any system."""
