"""What is done to a drained node: a Job or a webhook, and the wait for its effect."""
