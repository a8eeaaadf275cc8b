"""The `forewarn-agent` command."""
