"""Triggers start a maintenance for a node that shows a condition, a taint or a label."""
