"""Bringing back what was deleted, as the caller, and keeping the volumes that it needs."""
