"""Executions, backfills and the graph of a pipeline."""
