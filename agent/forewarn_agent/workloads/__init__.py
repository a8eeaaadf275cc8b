"""The drivers. Each hook runs in a process of its own, and the agent imports none of this."""
