"""Finding what refers to a ConfigMap, a Secret or a claim, for the rule `unused`. Nothing here sends a request."""
