"""Checking an agent's config with the agent's own rules, before any VM gets it."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from forewarn_agent.config.loading import load_config
from forewarn_agent.errors import ConfigError
from forewarn_cli.failures import UsageError


def check_agent_config(texts: Mapping[str, str]) -> None:
    """By path within the config folder."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Whatever the umask: the agent refuses a config that others could change.
        (folder / "agent.d").mkdir(mode=0o700)
        for path, text in {"agent.toml": "", **texts}.items():
            (folder / path).touch(mode=0o600)
            (folder / path).write_bytes(text.encode())
        try:
            load_config(folder / "agent.toml")
        except ConfigError as error:
            raise UsageError(str(error).replace(f"{folder}{os.sep}", "")) from None
