"""Apps that stand for something outside the cluster: their Service, EndpointSlices and probes."""
