"""Reaching Caretaker with nothing but a kubeconfig."""
