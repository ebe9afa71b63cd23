"""What the command adds to local mode: its signals, its messages and the program of `maintain --exec`."""
