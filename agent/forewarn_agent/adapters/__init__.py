"""All that the agent reads from and does to the world outside it."""
