"""Each commit of the control plane: its records, its alerts, and the decisions in it."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Final

from forewarn_sim.virtual.checker import budget, decisions, record, work
from forewarn_sim.virtual.checker.condition import NEVER, Leave
from forewarn_sim.virtual.checker.conduct import Conduct
from forewarn_sim.virtual.checker.docket import Docket, Promise
from forewarn_sim.virtual.checker.policy_file import Limits, limits_of
from forewarn_sim.virtual.checker.rows import (
    ALERTS,
    EVENTS,
    FLEET,
    HEAD,
    MEMBERS,
    OUTBOX,
    POLICY,
    TURNS,
    Json,
    Reading,
    terms_of,
    value_of,
    values,
)
from forewarn_sim.virtual.timeline import short

SWEEP_S: Final = 30


class Commits:
    def __init__(self, docket: Docket) -> None:
        self._docket = docket
        self.policy_since = docket.clock.now
        # By group, then by kind and the name that the group had: until when that alert was open.
        self.alerted_until: defaultdict[str, dict[tuple[str, str], float]] = defaultdict(dict)
        self.consented: set[str] = set()

    def scanned(self, reading: Reading, partition: str) -> None:
        reading.partitions[partition] = dict(self._docket.ledger.partitions[partition])
        reading.read_at[partition] = self._docket.clock.now

    def committed(self, reading: Reading, partition: str, rows: Mapping[str, str | None]) -> None:
        ledger, records, changed = self._docket.ledger, [], []
        for table in (ledger.partitions[partition], reading.partitions.get(partition, {})):
            for key, data in rows.items():
                if data is None:
                    table.pop(key, None)
                else:
                    table[key] = data
        for key, data in rows.items():
            if key.startswith(ALERTS) and (
                head := next(values(ledger.partitions[partition], HEAD), None)
            ):
                until = self.alerted_until[self._docket.bearer(head["group"])]
                kind = key.removeprefix(ALERTS)
                until[kind, head["group"]] = NEVER if data else self._docket.clock.now
            elif key.startswith(POLICY):
                self.policy_since = self._docket.clock.now
            elif key.startswith(TURNS) and data and (turn := value_of(data))["event"]:
                appeared_at = self._docket.vms[turn["vm_id"]].appeared_at
                appeared_at.setdefault(turn["event"]["id"], self._docket.clock.now)
            elif key.startswith(OUTBOX) and data:
                records += value_of(data)
            elif key.startswith(EVENTS) and data:
                changed.append(value_of(data))
        for each in records:
            self._take_record(each, forcing=reading.forcing)
        for each in sorted(records, key=lambda each: each["step"] != "roll_started"):
            self._follow_roll(each, reading.partitions.get(partition, {}))
        fresh = [row for row in changed if self._is_newly_admitted(row)]
        for row in changed:
            self._judge_row(reading, partition, row, fresh, records)

    def _take_record(self, stored: Json, *, forcing: bool) -> None:
        ledger = self._docket.ledger
        ledger.record_ids.append(stored["id"])
        if stored["actor"] != "agent":
            subject = " ".join(filter(None, [stored["vm"], short(stored["event_id"])]))
            text = f"{stored['step']} {subject} ({stored['reason']}): {stored['message']}"
            group = "" if stored["step"] in ("held", "released") else stored["group"]
            self._docket.timeline.note(self._docket.bearer(group), "control plane", text)
            if stored["step"] in ("left", "closed") and stored["reason"] != "moved":
                self._take_leaving(
                    self._docket.vms[stored["vm_id"]], stored["reason"], forcing=forcing
                )
            return
        vm = self._docket.vms[stored["vm_id"]]
        step = record.step_of(vm, stored)
        ledger.steps[vm.vm_id][step] += 1
        if ledger.steps[vm.vm_id][step] > vm.journal[step]:
            self._docket.broken(
                Promise.RECORD, vm.group, [f"{vm.name}'s `{step.step}` was stored twice"]
            )

    def _follow_roll(self, stored: Json, rows: Mapping[str, str]) -> None:
        docket, group = self._docket, self._docket.bearer(stored["group"])
        if stored["step"] == "roll_started":
            docket.rolls[group] = work.rolled_over(values(rows, MEMBERS))
        elif roll := docket.rolls.get(group):
            docket.broken(Promise.ROLL, group, roll.recorded(stored, docket.clock.now))

    def _take_leaving(self, vm: Conduct, reason: str, *, forcing: bool) -> None:
        vm.is_member, vm.left_at = False, self._docket.clock.now
        alive = vm.awake_since is not None and vm.answered_at > self._docket.clock.now - SWEEP_S
        if reason == "by_operator" and alive and not forcing:
            finding = f"{vm.name} is alive, and was forgotten without --force"
            self._docket.broken(Promise.WARNING, vm.group, [finding])

    def _is_newly_admitted(self, row: Json) -> bool:
        admission = row["admission"]
        known = self._docket.ledger.admissions
        return admission is not None and (row["event"]["id"], admission["number"]) not in known

    def _judge_row(
        self,
        reading: Reading,
        partition: str,
        row: Json,
        fresh: Sequence[Json],
        records: Sequence[Json],
    ) -> None:
        ledger, event_id, grant = self._docket.ledger, row["event"]["id"], row["grant"]
        forced = reading.forcing and bool(grant and grant["forced"])
        decide = partial(self._decision, reading, partition, row, fresh)
        if row in fresh:
            ledger.admissions.add((event_id, row["admission"]["number"]))
            decision = decide(row["admission"]["at"])
            ledger.admitted[event_id] = _leave(decision, reading.read_at[partition], forced=forced)
            self._judge(decision, "admitted", records, forced=forced)
        key = (event_id, terms_of(grant)) if grant else None
        if key and (key not in ledger.approvals or forced > ledger.approvals[key].forced):
            decision = decide(grant["at"])
            ledger.approvals[key] = _leave(decision, reading.read_at[partition], forced=forced)
            # An offline agent's own decision is in its journal, and is judged when Azure gets it.
            if forced or not any(each["self_approved"] for each in decision.reports.values()):
                self._judge(decision, "approved", records, forced=forced)

    def _judge(
        self, decision: decisions.Decision, step: str, records: Sequence[Json], *, forced: bool
    ) -> None:
        event, approving = decision.event, step == "approved"
        lead = f"The {event['type']} {short(event['id'])} was {step}, but "
        judge = partial(self._docket.broken, group=self._docket.bearer(decision.group), lead=lead)
        judge(Promise.RECORD, findings=record.explained(decision.row, step, records))
        if forced:
            return
        if approving:
            judge(Promise.BARRIER, findings=decisions.barrier(decision))
        judge(Promise.POLICY, findings=decisions.rules(decision, approving=approving))

    def _decision(
        self, reading: Reading, partition: str, row: Json, fresh: Sequence[Json], at: float
    ) -> decisions.Decision:
        """Reports and policy are as the caller found them. Slots are as they are now."""
        rows, fleet = self._docket.ledger.partitions[partition], reading.partitions[FLEET]
        group = next(values(rows, HEAD))["group"]
        vms = values(reading.partitions[partition], MEMBERS)
        number = row["admission"]["number"] if row in fresh else math.inf
        later = [each for each in fresh if each["admission"]["number"] > number]
        return decisions.Decision(
            group=group,
            at=at,
            row=row,
            others=[each for each in values(rows, EVENTS) if each != row and each not in later],
            vms={vm["picture"]["vm"]["vm_id"]: vm for vm in vms if vm["standing"] != "left"},
            turns=list(values(reading.partitions[partition], TURNS)),
            limits=limits_in(fleet, group),
            holds=list(values(fleet, "c|hold|")),
            under_pressure=budget.is_under_pressure(
                limits_in(fleet, group),
                self._docket.groups[self._docket.bearer(group)],
                reading.read_at[partition],
            ),
            longest_drain_s=max(
                vm.longest_drain_s for vm in self._docket.groups[self._docket.bearer(group)]
            ),
            consented=row["event"]["id"] in self.consented,
        )


def _leave(decision: decisions.Decision, read_at: float, *, forced: bool) -> Leave:
    has_head_start = decision.is_platform and decisions.needs_a_head_start(decision)
    return Leave(
        read_at=read_at,
        limits=decision.limits,
        forced=forced,
        may_leave_none=decision.consented or decision.limits.in_window(decision.at),
        under_pressure=decision.under_pressure or has_head_start,
        costs_nothing=decision.costs_nothing,
        alone=bool(decision.turn and decision.turn["alone"]),
    )


def limits_in(fleet: Mapping[str, str], group: str) -> Limits:
    return limits_of(next((each["text"] for each in values(fleet, POLICY)), ""), group)
