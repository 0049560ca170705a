"""Notifiers and their deliveries."""
