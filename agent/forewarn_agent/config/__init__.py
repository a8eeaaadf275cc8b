"""The agent's config files."""
