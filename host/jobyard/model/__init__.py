"""What is passed around: job specs, releases, runs, statuses and errors. No I/O."""
