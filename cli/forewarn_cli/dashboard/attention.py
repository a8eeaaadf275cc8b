"""Adds judgements, causes and remedies to the control plane's JSON, so that the page makes none."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import lru_cache
from typing import Any, Final

from forewarn_cli.client.control import ControlClient, parsed
from forewarn_cli.client.past import records_between
from forewarn_cli.dashboard.outcomes import outcomes_of
from forewarn_cli.screens.tones import tone_of
from forewarn_contract import attention
from forewarn_contract.alerts import NextStep, rank_of, severity_of
from forewarn_contract.answers import EventView, Explanation, GroupView, Status
from forewarn_contract.interruptions.period import Period
from forewarn_contract.policy.document import matches
from forewarn_contract.reasons import Reason
from forewarn_contract.remedies.waits import steps_for_event, steps_for_vm
from forewarn_contract.rolls import TurnState
from forewarn_protocol.limits import MAX_TIME
from forewarn_protocol.steps import Step

# Reading a cause costs one call, each time that the event's drain fails again.
MAX_CAUSES_READ: Final = 12

# From an event's id and a text that changes whenever its drain fails again.
CauseOf = Callable[[str, str], str]


def causes_from(client: ControlClient) -> CauseOf:
    @lru_cache(maxsize=4 * MAX_CAUSES_READ)
    def last_failure(event_id: str, _: str) -> str:
        filters = {"event": event_id, "step": f"{Step.DRAIN_FAILED},{Step.DRAINED}"}
        records = list(records_between(client, Period(0, MAX_TIME), filters))
        latest = {record.vm_id: record for record in records}
        failed = [each for each in latest.values() if each.step == Step.DRAIN_FAILED]
        last = max(failed, key=lambda each: each.time, default=None)
        return f"{last.vm}: {last.message}" if last else ""

    return last_failure


def judged_status(document: Any, cause_of: CauseOf) -> Any:
    status, failing = parsed(Status, document), list[Any]()
    for group, own in zip(status.groups, document["groups"], strict=True):
        pairs = zip(group.events, own["events"], strict=True)
        own["events"] = [_judged(event, group, each, [event.reason]) for event, each in pairs]
        failing += filter(_may_have_failed, own["events"])
        unexplained = {vm.vm_id for vm in attention.out_for_no_event(group)}
        for vm, each in zip(group.unavailable, own["unavailable"], strict=True):
            each["for_no_event"] = vm.vm_id in unexplained
            each["steps"] = _as_json(steps_for_vm(group.name, vm)) if each["for_no_event"] else []
    for event in sorted(failing, key=lambda each: each["last_moment"] or "~")[:MAX_CAUSES_READ]:
        failures = sum(vm["failures"] for vm in event["vms"])
        event["cause"] = cause_of(
            event["id"], f"{event['admission']} {failures} {event['message']}"
        )
    for hold in document["holds"]:
        hold["matches_a_group"] = any(matches(hold["match"], each.name) for each in status.groups)
    for alert in document["alerts"]:
        alert["severity"] = severity_of(alert["kind"], alert.get("severity", ""))
    return document | {
        "alerts": sorted(document["alerts"], key=lambda a: rank_of(a["kind"], a["severity"])),
        "doubts": [doubt.headline for doubt in attention.doubts(status)],
    }


def _may_have_failed(event: Any) -> bool:
    """An event that gave its slots back has no drain, and no count of failures."""
    return event["reason"] == Reason.BACKING_OFF or any(vm["drain_failed"] for vm in event["vms"])


def judged_explanation(document: Any, group_of: Callable[[str], GroupView | None]) -> Any:
    explanation = parsed(Explanation, document)
    event, judged = explanation.event, None
    if event:
        reasons = [event.reason, *(each.reason for each in explanation.blockers)]
        judged = _judged(event, group_of(event.group), document["event"], reasons)
    outcomes = dict.fromkeys(outcomes_of(explanation.records).values())
    return with_tones(document) | {"event": judged, "outcomes": list(map(asdict, outcomes))}


def with_tones(document: Any) -> Any:
    toned = [each | {"tone": tone_of(each["step"], each["reason"])} for each in document["records"]]
    return document | {"records": toned}


def _judged(event: EventView, group: GroupView | None, document: Any, reasons: list[str]) -> Any:
    for vm in document["vms"]:
        vm["drain_failed"] = attention.has_drain_failed(vm["drain"], vm["failures"])
    turns = group.roll.turns if group and group.roll else ()
    return document | {
        "needs_person": attention.needs_person(event),
        "approvable": attention.is_approvable(event),
        "awaits_approval": attention.awaits_approval(event),
        "leaves_none_serving": group is not None and _leaves_none_serving(event, group),
        "turn_failed": any(t.event_id == event.id and t.state is TurnState.FAILED for t in turns),
        "steps": _as_json(steps_for_event(event, reasons)),
    }


def _leaves_none_serving(event: EventView, group: GroupView) -> bool:
    out = {vm.vm_id for vm in group.unavailable}
    return group.available <= sum(bool(vm.vm_id) and vm.vm_id not in out for vm in event.vms)


def _as_json(steps: Iterable[NextStep]) -> list[dict[str, str]]:
    return [asdict(step) for step in steps]
