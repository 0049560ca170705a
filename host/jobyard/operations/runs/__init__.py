"""Reading, starting and cancelling runs."""
