"""All that can be asked of a host. Every door calls these, and access is checked here and nowhere else."""
