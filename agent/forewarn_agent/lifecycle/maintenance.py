"""What people on the VM ask for: own work, and retirement."""

from dataclasses import replace

from forewarn_agent.lifecycle import drains, journal, needs, recovery, tracking
from forewarn_agent.lifecycle.codec import clean_text
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.messages import BeginMaintenance, EndMaintenance
from forewarn_agent.lifecycle.stages import Stage, stage_of
from forewarn_agent.lifecycle.state import Asker, Tracked
from forewarn_protocol.events import Event, EventSource, EventStatus, EventType
from forewarn_protocol.limits import MAX_NAME_CHARS
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import ONLY_MEMBER


def current(context: Context) -> Tracked | None:
    return next((each for each in context.listed if _is_local(each)), None)


def _is_local(tracked: Tracked) -> bool:
    return tracked.event.is_maintenance and not tracked.event.is_ordered


def refusal(context: Context) -> str:
    """Why no maintenance can begin, if none can."""
    if context.settings.facts.observe:
        return "the agent only observes (observe = true), so it never drains"
    if context.saved.retiring:
        return "the VM has retired from its group; restart the agent to rejoin"
    return ""


def last_refusal(context: Context) -> str:
    """Why the control plane refused the latest request, if it did."""
    own = [each for each in context.saved.events.values() if _is_local(each)]
    return own[-1].message.rstrip(".") if own and _is_refused(own[-1]) else ""


def begin(context: Context, request: BeginMaintenance) -> None:
    """A second request shares the first one's drain, so a script may be run again."""
    if refusal(context) or request.wait_s <= 0 or request.id.upper() in context.saved.events:
        return
    tracked = current(context) or tracking.begin(
        context,
        Event(
            id=request.id,
            type=EventType.MAINTENANCE,
            status=EventStatus.SCHEDULED,
            resources=(context.saved.vm.name,),
            source=EventSource.LOCAL,
            description=clean_text(request.reason),
        ),
    )
    tracked.lapses_at = max(tracked.lapses_at or 0, context.now.mono + request.wait_s)
    tracked.alone |= request.alone
    tracked.despite_no |= request.despite_no
    _add_asker(context, tracked, request)
    tracking.on_asked_again(context, tracked)


def _add_asker(context: Context, tracked: Tracked, request: BeginMaintenance) -> None:
    user, reason = clean_text(request.user, MAX_NAME_CHARS), clean_text(request.reason)
    asker = Asker(request.id.upper(), user, reason, request.alone, request.despite_no)
    if known := next((each for each in tracked.askers if each.user == user), None):
        alone, despite_no = known.alone or asker.alone, known.despite_no or asker.despite_no
        asker = replace(known, alone=alone, despite_no=despite_no)
        tracked.askers = tuple(asker if each is known else each for each in tracked.askers)
    else:
        if tracked.askers:
            message = f"{asker} also asked for maintenance."
            journal.record(context, Step.OPERATOR_DRAIN, "joined", message, tracked.event)
        tracked.askers = (*tracked.askers, asker)


def end(context: Context, request: EndMaintenance) -> None:
    """A request with no id comes from a person, and also returns a stranded VM to service."""
    tracked = current(context)
    if tracked:
        before, tracked.askers = tracked.askers, _remaining(tracked.askers, request)
        # The state of a 0.2.0 agent names no asker, and only the event's id tells who began it.
        is_for_another = not before and request.id.upper() not in ("", tracked.event.key)
        if not (tracked.askers or is_for_another):
            _close(context, tracked)
        elif tracked.askers != before:
            tracked.alone = any(each.alone for each in tracked.askers)
            tracked.despite_no = any(each.despite_no for each in tracked.askers)
    if not request.id and recovery.is_stranded(context):
        drains.on_vouched_for(context)


def _remaining(askers: tuple[Asker, ...], request: EndMaintenance) -> tuple[Asker, ...]:
    if request.id:
        return tuple(each for each in askers if each.request_id != request.id.upper())
    # A unit that says `end` after the boot has no user, though a person said `begin`.
    if request.force or (not request.user and len(askers) == 1):
        return ()
    return tuple(each for each in askers if each.user != request.user)


def _is_refused(own: Tracked) -> bool:
    return own.reason == ONLY_MEMBER and not own.alone and not own.committed


def _close(context: Context, tracked: Tracked) -> None:
    if stage_of(tracked) is Stage.APPROVED:
        tracking.end(context, tracked, "ended", "Your own work on the VM has ended.")
        needs.await_next_event(context)
    else:
        tracking.end(context, tracked, "withdrawn", "The request for maintenance was withdrawn.")


def lapse(context: Context) -> None:
    """Nobody is waiting any more: it is refused, time is up, or a boot has killed the command."""
    tracked = current(context)
    if tracked is None or stage_of(tracked) is Stage.APPROVED:
        return
    if _is_refused(tracked):
        tracking.end(context, tracked, "withdrawn", f"The request was refused. {tracked.message}")
    elif tracked.spans_boot or context.reached_or_wake(tracked.lapses_at or 0):
        tracking.end(context, tracked, "withdrawn", "The request lapsed with no go-ahead.")


def retire(context: Context) -> None:
    """Unlike `end`, this is not a person's word that a stranded VM's service is running again."""
    if tracked := current(context):
        tracked.askers = ()
        _close(context, tracked)
    context.saved.retiring = True
