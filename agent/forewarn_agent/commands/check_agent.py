"""The part of `forewarn-agent check` that tells what is wrong with the agent itself."""

from collections.abc import Iterator
from typing import Final

from forewarn_agent.adapters.state_dir import StateDir
from forewarn_agent.commands.findings import Finding
from forewarn_agent.lifecycle import Status
from forewarn_protocol.clock import format_duration
from forewarn_protocol.events import EventStatus

# Only a warning, since `check` is also run before the agent's first start.
_STOPPED: Final = Finding(
    "agent",
    True,
    "The agent is not running, so this VM will not drain for its events.",
    "Start the forewarn-agent service. If it stops again, its log says why.",
)
_STALE_REMEDY: Final = (
    "If the checks above pass and this warning stays, restart the agent: "
    "it may be running with an older config, or with different proxy settings."
)
_APPROVAL_REMEDY: Final = (
    "Let POST requests reach imds_url through any local firewall. The agent keeps trying."
)


def check_agent(state_dir: StateDir) -> Iterator[Finding]:
    try:
        is_running = state_dir.agent_is_running()
    except OSError:
        # The state_dir finding already says that this user cannot use the folder.
        return
    if not is_running:
        yield _STOPPED
    elif status := state_dir.read_status():
        yield from _troubles(status)


def _troubles(status: Status) -> Iterator[Finding]:
    for calls, contact in (("polls", status.feed), ("heartbeats", status.control_plane)):
        if contact.failing_since:
            message = (
                f"The agent's {calls} have failed since {contact.failing_since}: {contact.problem}"
            )
            yield Finding("agent", True, message, _STALE_REMEDY)
    if skew_s := status.clock_skew_s:
        way = "ahead of" if skew_s > 0 else "behind"
        message = f"This VM's clock is {format_duration(abs(skew_s))} {way} the control plane's."
        yield Finding("clock", True, message, "Fix the VM's time synchronisation.")
    for event in status.events:
        if event.approval_problem and event.status == EventStatus.SCHEDULED:
            message = f"The {event.type} cannot be approved: {event.approval_problem}."
            yield Finding("approval", False, message, _APPROVAL_REMEDY)
