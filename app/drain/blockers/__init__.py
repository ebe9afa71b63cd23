"""The blocker report: what would block a drain of any one node."""
