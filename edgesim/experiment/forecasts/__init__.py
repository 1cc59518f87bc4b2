"""Load forecasts within a scenario."""
