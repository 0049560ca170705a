"""The host's side of one worker process."""
