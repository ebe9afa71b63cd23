"""What a drain would do, worked out from the cache."""
