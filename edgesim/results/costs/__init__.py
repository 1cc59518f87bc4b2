"""The costs of a simulated network over a planning horizon."""
