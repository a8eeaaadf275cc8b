"""Who is calling, and for which VM they may speak."""
