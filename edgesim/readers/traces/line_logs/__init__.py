"""What the formats with one request per line of text have in common."""
