"""The HTTP API: routes, access control and problem responses. It makes no decisions."""
