"""Growing a Deployment so that its pod can leave without downtime, and putting the count back."""
