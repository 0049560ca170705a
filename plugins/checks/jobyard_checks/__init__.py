"""Checks on sites, disks, processes and files."""
