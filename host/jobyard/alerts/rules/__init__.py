"""Pure functions that decide when to alert."""
