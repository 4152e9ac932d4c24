"""Results for a terminal. A notebook shows the same."""
