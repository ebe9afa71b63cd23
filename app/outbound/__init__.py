"""Requests to servers outside the cluster that the configuration names."""
