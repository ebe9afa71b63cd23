"""Emptying one node: which pods go, when each is asked, and what the drain waits for."""
