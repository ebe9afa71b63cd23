"""The one store for the service's own custom resources, and their CRDs."""
