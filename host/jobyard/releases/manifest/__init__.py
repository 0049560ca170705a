"""What a release declares: its name, dependencies and jobs."""
