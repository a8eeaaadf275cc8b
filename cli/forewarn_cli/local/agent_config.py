"""Checking an agent's config with the agent's own rules, before any VM gets it."""

from pathlib import Path

from forewarn_agent.config.loading import parse_config
from forewarn_agent.errors import ConfigError
from forewarn_cli.failures import UsageError


def check_agent_config(text: str, name: str) -> None:
    try:
        parse_config(text, Path(name))
    except ConfigError as error:
        raise UsageError(str(error)) from None
