"""Caretaker takes things out of a Kubernetes cluster safely."""

__version__ = "0.2.0"
