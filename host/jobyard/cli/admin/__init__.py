"""Looking after a host: backups, moving its database, and running it as a service."""
