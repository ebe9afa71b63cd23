"""Talking to the API server: credentials, requests, typed errors, discovery and value grammars."""
