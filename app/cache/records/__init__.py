"""The compact record of each cached kind, one file a kind."""
