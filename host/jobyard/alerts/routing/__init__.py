"""From results, lateness and problems to rows in the outbox."""
