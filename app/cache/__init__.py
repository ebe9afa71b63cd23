"""The in-memory view of the cluster: compact records, updated by watches."""
