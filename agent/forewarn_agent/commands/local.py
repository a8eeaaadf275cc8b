"""The commands that talk to the running agent: status, maintenance and retire."""

import json
import os
import signal
import time
import uuid
from collections.abc import Callable
from dataclasses import asdict
from typing import Final, TypeVar

from forewarn_agent.adapters.state_dir import Request, StateDir
from forewarn_agent.commands.terminal import say
from forewarn_agent.errors import Failure
from forewarn_agent.lifecycle import Status, survey
from forewarn_agent.lifecycle.status import Contact, EventStanding
from forewarn_agent.system import system
from forewarn_protocol.clock import format_duration
from forewarn_protocol.events import ORDERED_SOURCES, EventStatus, EventType
from forewarn_protocol.sync import Drain, Phase

T = TypeVar("T")

LOOK_EVERY_S: Final = 0.1
# Long enough for an agent that is just starting, or is waiting on a slow poll.
AGENT_WAIT_S: Final = 10.0

_PROGRESS: Final = {
    Drain.NONE: "Not draining yet.",
    Drain.RUNNING: "Draining.",
    Drain.FAILED: "The drain failed, and will be tried again.",
    Drain.DONE: "Drained.",
}
# The control plane's reason while it waits for the drain. The agent has fresher news of that.
_AWAITS_DRAIN: Final = "draining"
_DRAIN_STATES: Final = {
    Drain.NONE: "not draining",
    Drain.RUNNING: "draining",
    Drain.FAILED: "the drain failed",
    Drain.DONE: "drained",
}


def show_status(state_dir: StateDir, *, as_json: bool) -> int:
    running = state_dir.agent_is_running()
    status = state_dir.read_status()
    if as_json:
        print(json.dumps({"running": running, **(asdict(status) if status else {})}, indent=2))
    elif not running:
        say("The agent is not running." + (" This is its last status." if status else ""))
    elif status is None:
        say("The agent is running but has no status: IMDS has not answered, or the disk is full.")
    if status and not as_json:
        say(*_status_lines(status))
    return 0 if running and status and status.feed.ok and status.control_plane.ok else 1


def begin_maintenance(
    state_dir: StateDir, wait_s: float, reason: str, *, alone: bool, despite_no: bool
) -> int:
    request_id = str(uuid.uuid4()).upper()
    _require_agent(state_dir)
    for number in system.STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    until = time.time() + wait_s
    request = Request(
        kind="begin",
        id=request_id,
        reason=reason,
        until=until,
        alone=alone,
        despite_no=despite_no,
        user=_user(),
    )
    try:
        status = _ask(state_dir, request, wait_s, _Progress().is_settled)
        if status and status.maintenance:
            if len(people := status.maintenance.asked_by) > 1:
                say(
                    f"This drain is shared by {' and '.join(people)}, and lasts until each of "
                    "them has run `forewarn-agent maintenance end`."
                )
            say("The VM has a slot and is drained. Run `forewarn-agent maintenance end` when done.")
            return 0
    except (KeyboardInterrupt, OSError) as error:
        # The caller will not patch, and so would never say `end`.
        _withdraw(state_dir, request_id)
        raise Failure(f"{str(error) or 'Interrupted'}, so the request is withdrawn.") from None
    _withdraw(state_dir, request_id)
    if status and status.maintenance_refusal:
        raise Failure(f"Maintenance is refused: {status.maintenance_refusal}.")
    if status and time.time() < request.until - LOOK_EVERY_S:
        raise Failure("Another command ended the request before the go-ahead came.")
    raise Failure(f"No go-ahead came in {format_duration(wait_s)}. The request is withdrawn.")


def end_maintenance(state_dir: StateDir, *, force: bool) -> int:
    request = Request(kind="end", user=_user(), force=force)
    status = _ask(state_dir, request, AGENT_WAIT_S, lambda status: True)
    if status is None:
        raise Failure("The agent has not answered. Maintenance will end as soon as it runs.")
    if status.maintenance and status.maintenance.asked_by:
        people = " and ".join(status.maintenance.asked_by)
        raise Failure(
            f"The VM stays drained for {people}. To end their maintenance too, add --force."
        )
    for event in status.events:
        if event.source in ORDERED_SOURCES and event.drain != Drain.NONE:
            raise Failure(
                f"The VM stays drained for a {event.source.lower()} ({event.description}), which "
                f"this command cannot end. From your own machine, run: forewarn undrain {status.vm}"
            )
    say("Maintenance is over. The VM recovers unless another event needs it drained.")
    return 0


def retire(state_dir: StateDir, wait_s: float) -> int:
    _require_agent(state_dir)
    status = _ask(
        state_dir,
        Request(kind="retire"),
        wait_s,
        lambda status: status.retired or status.phase == Phase.STRANDED,
    )
    if status and not status.retired:
        raise Failure(
            "The VM cannot leave its group yet, because it is stranded: no hook undoes its drain. "
            "Start the service and run `forewarn-agent maintenance end`. The VM then leaves."
        )
    if not status:
        raise Failure(
            f"The VM has not left its group after {format_duration(wait_s)}. It leaves once it is "
            "serving and the control plane answers. `forewarn-agent status` shows what it is "
            "waiting for."
        )
    say(
        "The VM is serving and has left its group. Stop the agent now. If the agent starts "
        "again, the VM rejoins the group."
    )
    return 0


class _Progress:
    """Says why the request waits, each time the reason changes."""

    def __init__(self) -> None:
        self._said = ""

    def is_settled(self, status: Status) -> bool:
        own = status.maintenance
        if own is None or own.granted:
            return True
        event = next(each for each in status.events if each.id == own.id)
        why = "" if event.reason == _AWAITS_DRAIN else event.message
        news = f"{_PROGRESS[event.drain]} {status.control_plane.problem or why}".strip()
        if news != self._said:
            self._said = news
            say(news)
        return False


def _user() -> str:
    return os.environ.get("SUDO_USER", "")


def _require_agent(state_dir: StateDir) -> None:
    if not _within(AGENT_WAIT_S, state_dir.agent_is_running):
        raise Failure(f"No agent is running on {state_dir.path}. Start it, and try again.")


def _ask(
    state_dir: StateDir, request: Request, wait_s: float, is_done: Callable[[Status], bool]
) -> Status | None:
    """Submit the request, and wait for a later status that passes `is_done`. None on timeout."""
    file = state_dir.submit(request)

    def answer() -> Status | None:
        status = None if file.exists() else state_dir.read_status()
        return status if status and is_done(status) else None

    return _within(wait_s, answer)


def _withdraw(state_dir: StateDir, request_id: str) -> None:
    file = state_dir.submit(Request(kind="end", id=request_id))
    _within(AGENT_WAIT_S, lambda: not file.exists())


def _within(wait_s: float, condition: Callable[[], T]) -> T:
    deadline = time.monotonic() + wait_s
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(LOOK_EVERY_S)
    return holds


def _status_lines(status: Status) -> list[str]:
    notes = {
        f"waiting for {status.waiting_for}": status.waiting_for,
        "unhealthy": not status.healthy,
        "leader": status.leader,
        "braced": status.braced,
        "observing only": status.observe,
        "retired" if status.retired else "retiring": status.retiring,
    }
    unsent = (
        f" (history steps not yet sent: {status.journal_entries})" if status.journal_entries else ""
    )
    lines = [
        f"VM             {status.vm}" + (f" in {status.group}" if status.group else ""),
        f"Phase          {', '.join([status.phase, *(note for note in notes if notes[note])])}",
        *(f"               {line}" for line in status.failing_check.splitlines()),
        *_cluster_lines(status),
        f"Feed           {_contact(status.feed)}",
        f"Control plane  {_contact(status.control_plane)}{unsent}",
        f"Events         {len(status.events) or 'none'}",
    ]
    for event in status.events:
        drain = _DRAIN_STATES.get(event.drain, event.drain)
        lines.append(f"  {event.type} {event.id}: {_timing(event)}, {drain}")
        lines.append(f"    {event.message} [{event.reason}]")
        if event.type == EventType.MAINTENANCE:
            own = status.maintenance
            people = own.asked_by if own and own.id == event.id else ()
            lines.append(f"    For: {' and '.join(people) or event.description}")
        if event.refusal and event.refusal not in event.message:
            lines.append(f"    can_spare says no: {event.refusal}")
    return lines


def _timing(event: EventStanding) -> str:
    if event.status == EventStatus.STARTED:
        return "started"
    due = f"due at {event.not_before}" if event.not_before else "no due time"
    return due if event.status == EventStatus.SCHEDULED else f"status {event.status}, {due}"


def _cluster_lines(status: Status) -> list[str]:
    problem, remedy = survey.describe(status.outsiders, status.group_size)
    return [f"Cluster        {problem}", f"               {remedy}"] if status.outsiders else []


def _contact(contact: Contact) -> str:
    since = f"failing since {contact.failing_since}: " if contact.failing_since else ""
    return "ok" if contact.ok else since + contact.problem
