"""Commands that run, back up and install a host."""
