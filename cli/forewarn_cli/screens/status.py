"""`forewarn status`: what needs a person, then holds, busy groups and quiet ones."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from forewarn_cli.output import styled
from forewarn_cli.rolls.screens import write_headline
from forewarn_cli.screens.attention import write_attention
from forewarn_cli.screens.events import HEADINGS, event_row, more_row, next_deadline
from forewarn_cli.screens.screen import BAD, FAINT, INDENT, STRONG, WARN, Cell, Screen
from forewarn_cli.screens.words import in_natural_order, more, relative, short_ids, utc
from forewarn_contract.answers import EventView, GroupView, Status, UnavailableVm
from forewarn_contract.attention import UNHEARD, lacks_its_peers, needs_person, out_for_no_event
from forewarn_contract.reasons import Cause, Reason
from forewarn_contract.stages import Stage
from forewarn_contract.wording import counted, listed
from forewarn_protocol.sync import GROUP_TAG

BUSY_GROUPS_SHOWN: Final = 6
QUIET_GROUPS_SHOWN: Final = 10
HOLDS_SHOWN: Final = 5
CHECKS_SHOWN: Final = 2
LEASES_SHOWN: Final = 5
# For each kind of row, shared among the busy groups on the screen.
EVENTS_SHOWN: Final = 12
MIN_EVENTS_SHOWN: Final = 3
NAMING_HINT: Final = "A group is named resource-group/name, or by its forewarn-group tag."


def write_status(screen: Screen, status: Status, match: str | None) -> None:
    ids = short_ids(screen, (event.id for group in status.groups for event in group.events))
    _write_totals(screen, status)
    write_attention(screen, status, ids)
    _write_holds(screen, status)
    busy, more_busy = screen.first(_busy_groups(status), BUSY_GROUPS_SHOWN)
    for group in busy:
        _write_group(screen, group, ids, status.time, EVENTS_SHOWN // len(busy))
    if more_busy:
        events = counted(sum(len(group.events) for group in more_busy), "event")
        screen.heading(f"{len(more_busy)} more busy groups, with {events}")
        screen.say(listed(group.name for group in more_busy), indent=INDENT)
    _write_leases(screen, status)
    _write_quiet_groups(screen, status)
    if not status.groups:
        screen.gap()
        screen.say(
            f"No group matches {match}. {NAMING_HINT}"
            if match
            else "No VM has reported yet. On a VM, run `forewarn-agent check`."
        )
    if screen.has_left_out:
        screen.gap()
        screen.say(styled("To see the rest, add --all, or narrow it with --group.", FAINT))


def _write_totals(screen: Screen, status: Status) -> None:
    groups = status.groups
    unheard = sum(vm.cause in UNHEARD for group in groups for vm in group.unavailable)
    policy = (
        f"policy version {status.policy_version}" if status.policy_version else "default policy"
    )
    screen.say(styled(f"{utc(status.time)}, {policy}", FAINT))
    screen.say(
        f"{sum(group.available for group in groups)} of",
        f"{counted(sum(group.members for group in groups), 'VM')} available in",
        f"{counted(len(groups), 'group')},",
        f"{unheard} not heard from," if unheard else "",
        counted(sum(len(group.events) for group in groups), "open event"),
    )


def _write_holds(screen: Screen, status: Status) -> None:
    if not status.holds:
        return
    screen.heading("Holds")
    shown, rest = screen.first(status.holds, HOLDS_SHOWN)
    rows: list[list[Cell]] = [
        [
            f"{hold.match} (strict)" if hold.strict else hold.match,
            relative(hold.until, status.time),
            f"{hold.actor}: {hold.reason}",
        ]
        for hold in shown
    ]
    if rest:
        rows.append([styled(f"and {len(rest)} more", FAINT)])
    screen.table(("GROUPS", "ENDS", "WHO AND WHY"), rows)


def _write_leases(screen: Screen, status: Status) -> None:
    if not status.leases:
        return
    screen.heading(f"Protected from scale-in ({len(status.leases)})")
    shown, rest = screen.first(status.leases, LEASES_SHOWN)
    rows: list[list[Cell]] = [
        [
            lease.group,
            lease.vm,
            lease.level,
            relative(lease.until, status.time) if lease.until else "",
            f"{lease.state}, for {lease.actor}" if lease.actor else lease.state,
        ]
        for lease in shown
    ]
    if rest:
        rows.append([styled(more([lease.state for lease in rest]), FAINT)])
    screen.table(("GROUP", "VM", "LEVEL", "ENDS", "STATE"), rows)


def _is_busy(group: GroupView) -> bool:
    is_active = group.events or group.unavailable or group.roll or group.moves
    return bool(is_active) or lacks_its_peers(group)


def _busy_groups(status: Status) -> list[GroupView]:
    alerting = {alert.group for alert in status.alerts}
    busy = filter(_is_busy, status.groups)
    return sorted(busy, key=lambda group: (group.name not in alerting, next_deadline(group)))


def _write_group(
    screen: Screen, group: GroupView, ids: Mapping[str, str], now: float, room: int
) -> None:
    out = len(group.unavailable)
    budget = styled(f"{out} out, budget {group.slots}", WARN if out > group.slots else "")
    notes = "".join(f", {note}" for note in _notes(group, now))
    screen.gap()
    screen.say(
        styled(f"{group.name}:", STRONG),
        f"{group.available} of {group.members} available,",
        budget.append(styled(notes)),
    )
    if group.breaks_at is not None:
        when = relative(group.breaks_at, now) if group.breaks_at > now else "now"
        screen.say(styled(f"A limit is expected to break {when}.", BAD), indent=INDENT)
    if group.roll:
        write_headline(screen, group.roll, "Roll:", INDENT)
    rows: list[list[Cell]] = []
    for events in _sections(group.events):
        shown, rest = screen.first(events, max(room, MIN_EVENTS_SHOWN))
        rows += (_with_slots(event_row(screen, event, ids, now), event) for event in shown)
        rows += [more_row(rest)] if rest else []
    if rows:
        screen.table((*HEADINGS[:3], "SLOTS", *HEADINGS[3:]), rows)
    _write_others_out(screen, group, now, max(room, MIN_EVENTS_SHOWN))
    _write_failing_checks(screen, group)
    _write_refusals(screen, group, ids)
    _write_grouping(screen, group)


def _with_slots(row: list[Cell], event: EventView) -> list[Cell]:
    slots = sum(vm.holds_slot for vm in event.vms)
    return [*row[:3], str(slots or ""), *row[3:]]


def _sections(events: Sequence[EventView]) -> list[list[EventView]]:
    """Under way, queued, kept back and ridden out. None can crowd another off the screen."""
    sections: list[list[EventView]] = [[], [], [], []]
    under_way, queued, kept_back, ridden_out = sections
    for event in sorted(events, key=lambda event: not needs_person(event)):
        if event.stage is Stage.RIDDEN_OUT:
            ridden_out.append(event)
        elif event.stage in (Stage.WAITING, Stage.UNKNOWN):
            (queued if event.queue_position else kept_back).append(event)
        else:
            under_way.append(event)
    return sections


def _write_others_out(screen: Screen, group: GroupView, now: float, room: int) -> None:
    """The VMs that use up the budget in a way that no event's row shows."""
    silent = (vm for vm in group.unavailable if vm.cause == Cause.SILENT)
    others = list(dict.fromkeys([*out_for_no_event(group), *silent]))
    if not others:
        return
    shown, rest = screen.first(others, room)
    phrases = in_natural_order(_why_out(vm, now) for vm in shown)
    if rest:
        phrases.append(more([vm.cause for vm in rest]))
    screen.table((), [[styled("Out:", WARN), ", ".join(phrases)]])


def _write_failing_checks(screen: Screen, group: GroupView) -> None:
    failing = [vm for vm in group.unavailable if vm.failing_check.strip()]
    for vm in screen.first(failing, CHECKS_SHOWN)[0]:
        problem, *output = vm.failing_check.strip().splitlines()
        screen.say(styled(f"{vm.name}:", WARN), problem, *output[-1:], indent=INDENT)


def _write_refusals(screen: Screen, group: GroupView, ids: Mapping[str, str]) -> None:
    refused = [event for event in group.events if event.reason == Reason.CANNOT_SPARE]
    for event in screen.first(refused, CHECKS_SHOWN)[0]:
        screen.say(styled(f"{ids[event.id]}:", WARN), event.message, indent=INDENT)


def _write_grouping(screen: Screen, group: GroupView) -> None:
    for move in screen.first(group.moves, CHECKS_SHOWN)[0]:
        screen.say(f"{move.name} is tagged for the group {move.to}.", move.message, indent=INDENT)
    if lacks_its_peers(group):
        screen.say(
            f"This VM's cluster also has {listed(group.outsiders)}, so none of its events is",
            f"brought forward. Give all of the cluster's VMs the same {GROUP_TAG} tag.",
            indent=INDENT,
        )


def _why_out(vm: UnavailableVm, now: float) -> str:
    is_unheard = vm.cause in UNHEARD
    heard = f", last heard {relative(vm.last_heard, now)}" if is_unheard else ""
    return f"{vm.name} ({vm.cause.replace('_', ' ')}{heard})"


def _notes(group: GroupView, now: float) -> Iterator[str]:
    if group.leaders:
        yield f"led by {listed(group.leaders)}"
    if group.min_available is not None:
        yield f"min_available {group.min_available}"
    if group.max_unavailable_zones is not None:
        yield f"max_unavailable_zones {group.max_unavailable_zones}"
    if group.held:
        yield "held"
    if group.next_window is not None:
        is_open = group.next_window <= now
        yield "window open" if is_open else f"next window {relative(group.next_window, now)}"
    if group.joining:
        yield f"{group.joining} joining"
    if group.observing:
        yield f"{group.observing} only observing"


def _write_quiet_groups(screen: Screen, status: Status) -> None:
    quiet = [group for group in status.groups if not _is_busy(group)]
    if not quiet:
        return
    screen.heading(f"Quiet groups ({len(quiet)})")
    shown, rest = screen.first(quiet, QUIET_GROUPS_SHOWN)
    rows: list[list[Cell]] = [
        [group.name, str(group.members), str(group.slots), ", ".join(_notes(group, status.time))]
        for group in shown
    ]
    if rest:
        vms = counted(sum(group.members for group in rest), "VM")
        rows.append([styled(f"and {len(rest)} more, with {vms}", FAINT)])
    screen.table(("GROUP", "VMS", "BUDGET", "NOTES"), rows)
