"""Evaluating the expressions that users write, within limits and away from the event loop."""
