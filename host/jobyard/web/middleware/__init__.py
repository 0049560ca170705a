"""Checks that run before a request reaches a route."""
