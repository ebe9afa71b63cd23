"""Deleting what was left behind: rules, the guard, cleanups and reapers."""
