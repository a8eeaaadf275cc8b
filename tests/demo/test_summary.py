"""The summary is a check on history, and can fail."""

import io
from dataclasses import replace

import pytest
from rich.console import Console

from forewarn_cli.local.demo.acts import ACTS
from forewarn_cli.local.demo.summary import summarise
from forewarn_contract.records import Record
from forewarn_sim.azure.feed import Feed

TURN = {"seen": 0, "admitted": 1, "drain_started": 2, "drained": 3, "approved": 4, "recovered": 9}
STEPS = {
    ("Reboot", "web_0"): TURN,
    ("Reboot", "web_1"): TURN | {"drained": 3.5},
    ("Redeploy", "web_2"): TURN,
    ("Reboot", "web_3"): TURN,
    ("Reboot", "web_4"): {"waiting": 1} | {step: time + 10 for step, time in TURN.items()},
    ("Freeze", "web_0"): {"seen": 0, "ridden_out": 0, "gone": 5},
    ("Freeze", "web_5"): {"seen": 0, "ridden_out": 0, "braced": 1, "started": 2, "gone": 5},
    ("Preempt", "batch_0"): {"seen": 0, "drain_started": 0, "drained": 1},
    ("Terminate", "web_5"): {"seen": 0, "drain_started": 1, "drained": 2, "approved": 3},
    ("Maintenance", "web_0"): {"drain_started": 1, "task_failed": 2, "turn_failed": 3},
    ("Maintenance", "web_1"): {"drain_started": None},
}


def summary_of(steps):
    feed = Feed()
    played = [(act, [feed.schedule(0, cue.type, cue.vms) for cue in act.cues]) for act in ACTS]
    blank = Record(time=0, step="", reason="", message="", actor="", policy_version=0)
    records = [
        replace(
            blank,
            time=time,
            step=step,
            vm=vm,
            vm_id=vm,
            event_id=event.id,
            not_before=event.not_before,
        )
        for event in feed.events.values()
        for vm in event.resources
        for step, time in steps[event.type, vm].items()
        if time is not None
    ]
    records += [
        replace(blank, time=time, step=step, vm=vm, event_id=vm, event_type=kind)
        for (kind, vm), trail in steps.items()
        for step, time in trail.items()
        if kind == "Maintenance" and time is not None
    ]
    output = io.StringIO()
    happened = summarise(Console(file=output), played, records, may_differ=False)
    return happened, " ".join(output.getvalue().split())


def test_the_figures_come_from_the_records():
    happened, text = summary_of(STEPS)
    assert happened
    assert "approval waited 0.5s for web_1" in text
    assert "web_4 queued for 10.0s; at most 2 VMs out at once" in text
    assert "5 VMs came back into service, after 7.0s on average" in text


@pytest.mark.parametrize(
    ("trail", "fault", "missing"),
    [
        (("Reboot", "web_1"), {"drained": 5}, "Shared Reboot"),
        (("Reboot", "web_4"), {"drain_started": 3}, "Budget"),
        (("Reboot", "web_4"), {"waiting": None}, "Budget"),
        (("Freeze", "web_0"), {"drain_started": 1, "recovered": 6}, "Short Freeze"),
        (("Freeze", "web_5"), {"braced": 3}, "Leader"),
        (("Preempt", "batch_0"), {"drained": None}, "Spot eviction"),
        (("Terminate", "web_5"), {"approved": None}, "Scale-in"),
        (("Maintenance", "web_1"), {"drain_started": 4}, "Bad patch"),
        (("Reboot", "web_0"), {"recovered": None}, "Recovery"),
    ],
)
def test_a_story_that_did_not_happen_is_caught(trail, fault, missing):
    happened, text = summary_of(STEPS | {trail: STEPS[trail] | fault})
    assert not happened
    assert f"MISSING {missing}" in text and text.count("MISSING") == 1
