"""The HTTP API and the console."""

from jobyard.web.server import Server

__all__ = ["Server"]
