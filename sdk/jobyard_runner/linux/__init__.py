"""Workers forked from a template, and their confinement."""
