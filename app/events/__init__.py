"""One event type for what the service does, and the sinks that record it."""
