"""The top of `status`: what needs a person, and the command to start with."""

import math
from collections.abc import Mapping
from typing import Final

from forewarn_cli.output import styled
from forewarn_cli.screens.events import next_deadline
from forewarn_cli.screens.screen import BAD, FAINT, GOOD, INDENT, STRONG, WARN, Cell, Screen
from forewarn_cli.screens.words import relative, roughly
from forewarn_contract.alerts import EVERY_GROUP, AlertSeverity, rank_of, severity_of
from forewarn_contract.answers import AlertView, Status
from forewarn_contract.attention import doubts
from forewarn_contract.wording import counted, listed

ALERTS_SHOWN: Final = 3
OUTPUT_LINES_SHOWN: Final = 2


def _by_urgency(status: Status) -> list[AlertView]:
    deadlines = {group.name: next_deadline(group) for group in status.groups}
    return sorted(
        status.alerts,
        key=lambda alert: (
            rank_of(alert.kind, alert.severity),
            deadlines.get(alert.group, math.inf),
        ),
    )


def write_attention(screen: Screen, status: Status, ids: Mapping[str, str]) -> None:
    if not status.alerts and not status.sweep_is_late:
        _write_no_alerts(screen, status)
        return
    screen.heading(f"Needs a person ({len(status.alerts) + status.sweep_is_late})", BAD)
    if status.sweep_is_late:
        _write_late_sweep(screen, status)
    kinds: dict[str, list[AlertView]] = {}
    for alert in _by_urgency(status):
        kinds.setdefault(alert.kind, []).append(alert)
    # Every kind is shown, so that many alerts of one kind cannot hide another kind.
    for kind, alerts in kinds.items():
        shown, rest = screen.first(alerts, max(1, ALERTS_SHOWN // len(kinds)))
        for alert in shown:
            _write_alert(screen, alert, status.time)
            _write_remedy(screen, alert, ids, in_full=alert is shown[0])
        if rest:
            groups = listed(alert.group for alert in rest)
            more = f"also in {counted(len(rest), 'group')}: {groups}"
            screen.say(styled(kind, BAD), styled(more, FAINT), indent=INDENT)


def _write_no_alerts(screen: Screen, status: Status) -> None:
    if found := doubts(status):
        screen.heading("No alert is open, but check these", WARN)
        for doubt in found:
            screen.say(f"{doubt.headline}: {listed(doubt.groups)}", indent=INDENT)
    # A mistyped --group must not read as an all-clear.
    elif status.groups:
        screen.heading("Nothing needs a person.", GOOD)


def _write_late_sweep(screen: Screen, status: Status) -> None:
    last = status.last_sweep
    when = "has never run" if last is None else f"last ran {relative(last, status.time)}"
    screen.say(styled("The sweep is late:", BAD), f"it {when}.", indent=INDENT)
    screen.say(
        "Alerts are not being sent, and silent VMs may go unnoticed. "
        "Read the log of the Function app's timer.",
        indent=2 * INDENT,
    )


def _write_alert(screen: Screen, alert: AlertView, now: float) -> None:
    severity, facts = severity_of(alert.kind, alert.severity), alert.facts
    style = BAD if severity is AlertSeverity.ERROR else WARN
    age = styled(f"for {roughly(now - alert.opened_at)} ({severity})", FAINT)
    where: list[Cell] = [] if alert.group == EVERY_GROUP else ["in", styled(alert.group, STRONG)]
    screen.say(styled(alert.kind, style), *where, age, indent=INDENT)
    due = f"The {facts.event_type} is due {relative(facts.due_at, now)}." if facts.due_at else ""
    cause = "" if facts.cause in alert.message else facts.cause
    screen.say(alert.message, cause, due if (facts.due_at or 0) > now else "", indent=2 * INDENT)
    for line in facts.output.strip().splitlines()[-OUTPUT_LINES_SHOWN:]:
        screen.say(styled(f"> {line}", FAINT), indent=2 * INDENT)


def _write_remedy(screen: Screen, alert: AlertView, ids: Mapping[str, str], in_full: bool) -> None:
    """In a wave, each further alert of a kind gets only its next step."""
    if remedy := alert.remedy:
        if in_full:
            lead = "If nobody acts:" if alert.facts.clears_at is None else ""
            screen.say(lead, remedy.if_nobody_acts, indent=2 * INDENT)
        screen.steps(remedy.steps if in_full else remedy.steps[:1], ids, 2 * INDENT)
