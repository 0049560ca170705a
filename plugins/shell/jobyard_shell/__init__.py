"""Runs commands and scripts."""
