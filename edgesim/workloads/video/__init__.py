"""Turns the requests of any workload into playbacks of videos."""
