"""Wires a host together."""
