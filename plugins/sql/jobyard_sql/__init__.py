"""Calls stored procedures, and watches queries, replication and log shipping."""
