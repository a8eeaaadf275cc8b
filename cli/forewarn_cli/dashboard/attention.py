"""Adds the contract's judgements to the control plane's JSON, so that the page makes none."""

from typing import Any

from forewarn_cli.client.control import parsed
from forewarn_contract import attention
from forewarn_contract.alerts import rank_of, severity_of
from forewarn_contract.answers import EventView, Explanation, Status


def judged_status(document: Any) -> Any:
    status = parsed(Status, document)
    for group, own in zip(status.groups, document["groups"], strict=True):
        own["events"] = list(map(_judged, group.events, own["events"]))
    alerts = ({**alert, "severity": severity_of(alert["kind"])} for alert in document["alerts"])
    return document | {
        "alerts": sorted(alerts, key=lambda alert: rank_of(alert["kind"])),
        "doubts": [doubt.headline for doubt in attention.doubts(status)],
    }


def judged_explanation(document: Any) -> Any:
    event = parsed(Explanation, document).event
    return {**document, "event": event and _judged(event, document["event"])}


def _judged(event: EventView, document: Any) -> Any:
    for vm in document["vms"]:
        vm["drain_failed"] = attention.has_drain_failed(vm["drain"], vm["failures"])
    return document | {
        "needs_person": attention.needs_person(event),
        "approvable": attention.is_approvable(event),
        "awaits_approval": attention.awaits_approval(event),
    }
