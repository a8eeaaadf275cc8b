"""The drivers. Each hook runs in its own process, but the agent runs idle checks on threads."""
