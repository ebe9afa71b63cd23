"""Local mode: the engine inside the command, with its records in memory and no election."""
