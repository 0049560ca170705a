"""Executions: what each step waits for, and when it runs or is skipped."""
