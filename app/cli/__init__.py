"""The `caretaker` command. But for `serve` and `demo`, it is a client of the HTTP API."""
