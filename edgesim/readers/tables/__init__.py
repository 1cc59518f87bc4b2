"""Input tables: delimited text, Parquet and DataFrames, and parsers for their columns."""
