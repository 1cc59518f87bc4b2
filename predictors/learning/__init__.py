"""Components of the feature-based predictors. Each can also be used outside a simulation."""
