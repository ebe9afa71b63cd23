"""Rolling maintenance: nodes are drained, acted on and put back."""
