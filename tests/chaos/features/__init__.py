"""The work that begins after the upgrade, and its invariants."""
