"""Every decision, as pure functions: state and time in; state and reasons out."""
