"""Read-only summaries for the console, the API and Prometheus."""
