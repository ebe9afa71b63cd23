"""Drains, cleanups and reapers under seeded faults. docs/chaos.md describes the run."""
