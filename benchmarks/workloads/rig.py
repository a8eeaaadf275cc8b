"""What the workloads share: the example hooks, and waiting."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

EXAMPLES: Final = Path(__file__).parents[2] / "agent" / "examples"
GIVE_UP_S: Final = 170
# Events here last seconds, so agents must not wait ten for their next answer.
CONTROL_TIMINGS: Final = {"waiting_call_s": 0.5, "awaiting_heartbeats_call_s": 0.3}
AGENT_TIMINGS: Final = {"health_s": 0.5, "retry_s": 0.2}


def install_example(name: str, directory: Path) -> Path:
    """A private copy, since the agent refuses a hook in a checkout that others can write."""
    installed = Path(shutil.copy(EXAMPLES / name, directory))
    installed.chmod(0o700)
    return installed


def wait_until(condition: Callable[[], object], what: str, every_s: float = 0.1) -> None:
    deadline = time.monotonic() + GIVE_UP_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(every_s)
