"""Emptying nodes."""
