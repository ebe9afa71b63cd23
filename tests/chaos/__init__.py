"""Drains, cleanups and reapers under seeded faults. docs/changing/chaos.md describes the run."""
