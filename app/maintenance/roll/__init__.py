"""Taking nodes out a few at a time, acting on them and putting them back. `loop.py` has the whole course."""
