"""Reading and editing jobs."""
