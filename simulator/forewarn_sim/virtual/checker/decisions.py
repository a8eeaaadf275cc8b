"""Judges each stored decision to give slots or a go-ahead, by the Barrier and Policy promises."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Final

from forewarn_sim.virtual.checker.exemptions import Exemption
from forewarn_sim.virtual.checker.policy_file import Limits, matches
from forewarn_sim.virtual.checker.rows import Json, report_in, terms_of

# A head start may be this many times the group's longest drain. The margin is wide because Azure
# may have cut that drain short by starting its event.
HEAD_START_DRAINS: Final = 3


@dataclass(frozen=True, kw_only=True)
class Decision:
    group: str
    at: float
    # The event's row, as it was committed.
    row: Json
    # The group's VMs by `vm_id`, without those that have left the group.
    vms: dict[str, Json]
    turns: Collection[Json]
    limits: Limits
    holds: Collection[Json]
    longest_drain_s: float
    consented: bool

    @property
    def event(self) -> Json:
        event: Json = self.row["event"]
        return event

    @cached_property
    def reports(self) -> dict[str, Json]:
        """What each VM that the event names has reported about the event, by `vm_id`."""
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
        called = (each for each in self.turns if each["event"])
        return next((each for each in called if each["event"]["id"] == self.event["id"]), None)

    def was_given(self, flag: str) -> bool:
        """Whether the person who asked for this own work gave the flag."""
        return any(each.get(flag) for each in (self.turn or {}, *self.reports.values()))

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
            yield f"{name} had not reported a finished drain since it got this slot"


def rules(decision: Decision, *, approving: bool) -> Iterator[str]:
    """What must be true when an event gets its slots, and again when it gets its go-ahead."""
    event, limits, now = decision.event, decision.limits, decision.at
    agents = decision.agents
    reporting = {decision.name_of(vm_id).lower() for vm_id in decision.reports}
    if reporting != {name.lower() for name in event["resources"]}:
        yield "some of its VMs had not reported the event"
    if any(agent["observe"] for agent in agents):
        yield "the agent on one of its VMs is set only to observe"
    if event["type"] not in ("Freeze", "Reboot", "Redeploy", "Terminate", "Maintenance"):
        yield f"a {event['type']} is never brought forward"
    if decision.is_platform:
        if any({"drain", "can_spare"}.isdisjoint(a["hooks"]) and not a["traffic"] for a in agents):
            yield "one of its VMs has no way to drain"
        if Exemption.HEAD_START.covers(not approving and _needs_a_head_start(decision)):
            return
        mode = limits.approval(event["type"])
        if mode == "never" or (mode == "manual" and not decision.consented):
            yield f"the policy's `approval` is {mode!r}, and nobody consented"
    elif event["type"] != "Maintenance":
        return
    if decision.was_given("despite_hold"):
        return
    for hold in decision.holds:
        until = datetime.fromisoformat(hold["until"]).timestamp()
        if hold.get("strict", True) and now < until and matches(hold["match"], decision.group):
            yield "a strict hold was on"
    if limits.in_strict_blackout(now):
        yield "a strict blackout was on"


def _needs_a_head_start(decision: Decision) -> bool:
    needed_s = HEAD_START_DRAINS * decision.longest_drain_s
    is_near = decision.at >= (decision.event["not_before"] or 0) - needed_s
    return is_near and all(needed_s > agent["drain_lead_s"] for agent in decision.agents)
