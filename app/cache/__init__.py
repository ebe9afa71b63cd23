"""The in-memory view of the cluster: compact records, kept current by watches."""
