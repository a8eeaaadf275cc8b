"""Judging a stored admission or approval against the Barrier and the policy."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Final

from forewarn_sim.virtual.checker.policy_file import Limits, matches
from forewarn_sim.virtual.checker.rows import Json, report_in, terms_of

ORDERED: Final = ("Roll", "Drain")
WINDOW_MARGIN_S: Final = 3600
# A drain that its event cut short would have taken longer.
DRAIN_MARGIN: Final = 2
HEAD_START_MARGIN_S: Final = 120


@dataclass(frozen=True, kw_only=True)
class Decision:
    group: str
    at: float
    # The event's row, and the group's other events, as they were committed.
    row: Json
    others: Collection[Json]
    # By `vm_id`, those that have left aside.
    vms: dict[str, Json]
    turns: Collection[Json]
    limits: Limits
    holds: Collection[Json]
    # Whether a limit could really break if every event were left to its deadline.
    under_pressure: bool
    longest_drain_s: float
    consented: bool

    @property
    def event(self) -> Json:
        event: Json = self.row["event"]
        return event

    @cached_property
    def reports(self) -> dict[str, Json]:
        """What each VM that it names has said of it, by `vm_id`."""
        found = {vm_id: report_in(vm, self.event["id"]) for vm_id, vm in self.vms.items()}
        named = {name.lower() for name in self.event["resources"]}
        return {
            vm_id: report
            for vm_id, report in found.items()
            if report and self.name_of(vm_id).lower() in named
        }

    @property
    def agents(self) -> list[Json]:
        return [self.vms[vm_id]["picture"]["agent"] for vm_id in self.reports]

    @property
    def is_platform(self) -> bool:
        return bool(self.event["source"] == "Platform" and self.event["type"] != "Terminate")

    @property
    def turn(self) -> Json | None:
        return self.turn_for(self.event["id"])

    def turn_for(self, event_id: str) -> Json | None:
        return next((t for t in self.turns if t["event"] and t["event"]["id"] == event_id), None)

    @property
    def costs_nothing(self) -> bool:
        """Each of its VMs is out already, with the go-ahead of a roll or `drain`."""
        ordered = (row for row in self.others if row["event"]["source"] in ORDERED and row["grant"])
        out = {vm_id for row in ordered for vm_id in row["holders"]}
        return self.event["type"] in ("Freeze", "Reboot", "Redeploy") and self.reports.keys() <= out

    def name_of(self, vm_id: str) -> str:
        return str(self.vms[vm_id]["picture"]["vm"]["name"])


def barrier(decision: Decision) -> Iterator[str]:
    admission = decision.row["admission"]
    drained = {
        decision.name_of(vm_id).lower()
        for vm_id, report in decision.reports.items()
        if admission and report["drain"] == "done" and report["admission"] == admission["number"]
    }
    for name in terms_of(decision.row["grant"])[1]:
        if name not in drained:
            yield f"{name} had not reported drained for this admission"


def rules(decision: Decision, *, approving: bool) -> Iterator[str]:
    """The first two rules of admission, which must hold at approval too."""
    event, limits, now = decision.event, decision.limits, decision.at
    agents = decision.agents
    reporting = {decision.name_of(vm_id).lower() for vm_id in decision.reports}
    if reporting != {name.lower() for name in event["resources"]}:
        yield "not every VM that it names had reported it"
    if any(agent["observe"] for agent in agents):
        yield "one of its VMs only observes"
    if event["type"] not in ("Freeze", "Reboot", "Redeploy", "Terminate", "Maintenance"):
        yield f"a {event['type']} is never brought forward"
    if decision.is_platform:
        if any("drain" not in agent["hooks"] and not agent["traffic"] for agent in agents):
            yield "one of its VMs has no way to drain"
        if not approving and needs_a_head_start(decision):
            return
        mode = limits.approval(event["type"])
        if mode == "never" or (mode == "manual" and not decision.consented):
            yield f"approval is {mode!r}, and nobody consented"
    elif event["type"] != "Maintenance":
        return
    patch = event["type"] == "Maintenance"
    for row in decision.others:
        shared = decision.reports.keys() & set(row["holders"])
        still_on = any(report_in(decision.vms[vm_id], row["event"]["id"]) for vm_id in shared)
        turn = decision.turn_for(row["event"]["id"])
        is_idle = row["event"]["source"] in ORDERED and not (turn and turn["state"] == "working")
        if still_on and not is_idle and patch != (row["event"]["type"] == "Maintenance"):
            yield "own maintenance and an event of Azure's would share a VM"
    if (turn := decision.turn) and (turn["despite_hold"] or turn["state"] == "failed"):
        return
    yield from _in_force(decision, strict=True)
    # Own maintenance has no deadline, so nothing gives way to it.
    if (decision.under_pressure or decision.costs_nothing) and not patch:
        return
    yield from _in_force(decision, strict=False)
    lead_s = max((agent["drain_lead_s"] for agent in agents), default=0)
    last_moment = (event["not_before"] or float("inf")) - lead_s
    if not limits.in_window(now) and limits.window_opens(now, last_moment - WINDOW_MARGIN_S):
        yield "no window was open, and one would have opened in time"


def needs_a_head_start(decision: Decision) -> bool:
    """Drains have outlasted the lead, so even behind a gate this one may begin that much sooner."""
    needed_s = DRAIN_MARGIN * decision.longest_drain_s
    is_near = decision.at >= (decision.event["not_before"] or 0) - needed_s - HEAD_START_MARGIN_S
    return is_near and all(needed_s > agent["drain_lead_s"] for agent in decision.agents)


def _in_force(decision: Decision, *, strict: bool) -> Iterator[str]:
    kind = "a strict" if strict else "no limit was at risk, and a"
    for hold in decision.holds:
        until = datetime.fromisoformat(hold["until"]).timestamp()
        applies = decision.at < until and matches(hold["match"], decision.group)
        if applies and hold.get("strict", True) == strict:
            yield f"{kind} hold was on"
    if decision.limits.in_blackout(decision.at, strict=strict):
        yield f"{kind} blackout was on"
