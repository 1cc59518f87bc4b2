"""The comparison of designs, and of their costs, in the report and the terminal."""
