"""Notifications: the sink that tells people and programs outside the cluster."""
