"""Idle leases: objects that a caller registered, and keeps alive by touching."""
