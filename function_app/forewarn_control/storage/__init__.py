"""Table Storage's small model, the stores that implement it, and the rows kept in them."""
