"""Site geometry, radio propagation and user mobility."""
