"""Control planes saved by name: keeping them, choosing one, and asking them all."""
