"""The predictor `auto`, which learns online when a cell will next request an item."""
