"""Result tables, their statistics and their loading."""
