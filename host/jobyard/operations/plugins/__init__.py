"""Uploading plugins, and commands such as start and rollback."""
