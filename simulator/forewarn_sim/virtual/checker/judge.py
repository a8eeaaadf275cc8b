"""The checker's entrance: the world tells it each thing that happens, and it judges at once."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Final

from forewarn_protocol.sync import JournalEntry, SyncAnswer, SyncRequest
from forewarn_sim.virtual.checker import budget, decisions, duties, record, warning
from forewarn_sim.virtual.checker.condition import NEVER, Leave
from forewarn_sim.virtual.checker.conduct import Conduct, Shown
from forewarn_sim.virtual.checker.policy_file import Limits, limits_of
from forewarn_sim.virtual.checker.rows import (
    ALERTS,
    EVENTS,
    FLEET,
    HEAD,
    MEMBERS,
    OUTBOX,
    POLICY,
    Json,
    Ledger,
    Reading,
    terms_of,
    value_of,
    values,
)
from forewarn_sim.virtual.clock import Clock
from forewarn_sim.virtual.timeline import Timeline, short

# A duty is judged this long after it falls due, so that what is due at that instant can happen.
INSTANT_S: Final = 0.01
# The control plane learns that it is up again from its next sweep.
NEXT_SWEEP_S: Final = 45
SWEEP_S: Final = 30
# After a hung VM is heard again, an order to approve for it may still be on its way for this long.
ORDER_IN_FLIGHT_S: Final = 90


class Promise(StrEnum):
    BARRIER = "Barrier"
    BUDGET = "Budget"
    DEADLINE = "Deadline"
    RECOVERY = "Recovery"
    RECORD = "Record"
    BYSTANDER = "Bystander"
    WARNING = "Warning"
    # Not among the seven: holds, blackouts, windows, `approval` and `observe` are obeyed.
    POLICY = "Policy"


@dataclass(frozen=True)
class Violation:
    promise: Promise
    time: float
    group: str
    message: str


class Checker:
    """The first violation stops the clock."""

    def __init__(self, clock: Clock, timeline: Timeline) -> None:
        self.violation: Violation | None = None
        self._clock, self._timeline = clock, timeline
        self._vms: dict[str, Conduct] = {}
        self._groups: defaultdict[str, list[Conduct]] = defaultdict(list)
        # The group that bears each name, since a tag can give it a new one.
        self._bearers: dict[str, str] = {}
        self._ledger = Ledger()
        # When the last two undisturbed sweeps began, and when the policy last changed.
        self._sweeps = deque([0.0, 0.0], maxlen=2)
        self._policy_since = clock.now
        # By group and kind: until when that alert was open.
        self._alerted_until: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._up_since = clock.now
        self._review_at: dict[str, float] = {}
        self._consented: set[str] = set()
        # VMs that an operator asked a neighbour to approve for, and when each was heard again.
        self._orders: dict[Conduct, float] = {}

    def broken(self, promise: Promise, group: str, findings: Iterable[str], lead: str = "") -> None:
        for finding in findings:
            if self.violation is None:
                self.violation = Violation(promise, self._clock.now, group, f"{lead}{finding}.")
                self._clock.stopped = True

    def watch(self, vm: Conduct) -> None:
        self._vms[vm.vm_id] = vm
        self._groups[vm.group].append(vm)

    # What operators and the weather do.

    def control_plane_down(self, until: float) -> None:
        self._up_since = until + NEXT_SWEEP_S

    def retagged(self, group: str, tag: str) -> None:
        self._bearers[tag] = group

    def consent_given(self, event_id: str) -> None:
        self._consented.add(event_id)

    def relay_ordered(self, vm: Conduct) -> None:
        self._orders[vm] = math.inf

    # What VMs do.

    def stepped(self, vm: Conduct) -> None:
        if not vm.own and not vm.out:
            return
        now = self._clock.now
        owed = ((Promise.DEADLINE, duties.to_drain(vm)), (Promise.RECOVERY, duties.to_recover(vm)))
        for promise, outstanding in owed:
            for duty in outstanding:
                at = duty.by + INSTANT_S
                if now >= at:
                    self.broken(promise, vm.group, [duty.text])
                elif not now < self._review_at.get(vm.vm_id, now) <= at:
                    self._review_at[vm.vm_id] = at
                    self._clock.at(at, partial(self.stepped, vm))

    def journalled(self, vm: Conduct, entries: Sequence[JournalEntry]) -> None:
        vm.journalled(entries, self._clock.now)
        for event in (vm.own[each.event_id] for each in entries if each.step == "approved"):
            if not duties.may_approve_unaided(vm, event, self._clock.now):
                finding = f"{vm.name} took it on itself to approve {short(event.id)}"
                self.broken(Promise.BARRIER, vm.group, [finding])

    def traffic_set(self, vm: Conduct, *, out: bool) -> None:
        if out == vm.out:
            return
        if out:
            self._judge_leaving(vm)
        elif "recover" in vm.hooks and not vm.recovered:
            self.broken(Promise.RECOVERY, vm.group, [f"{vm.name} took traffic without `recover`"])
        elif "recover" not in vm.hooks and "health" not in vm.hooks:
            self._judge_recovering(vm)
        vm.traffic_set(out=out)

    def hook_started(self, vm: Conduct, hook: str, event_id: str, kind: str) -> None:
        if hook == "drain" and event_id not in (*vm.own, vm.maintenance):
            finding = f"{vm.name} ran its drain for {short(event_id)}, which does not name it"
            self.broken(Promise.BYSTANDER, vm.group, [finding])
        if hook == "recover":
            self._judge_recovering(vm)
        if hook == "drain" and not vm.runs_drain_for(kind):
            finding = f"{vm.name} stopped its service for a Freeze, and nothing will start it"
            self.broken(Promise.RECOVERY, vm.group, [finding])
        vm.hook_started(hook, event_id, kind, self._clock.now)

    def reported(self, vm: Conduct, request: SyncRequest) -> None:
        vm.called(request, self._clock.now)
        untrue = (
            f"{vm.name} reported a drain for {short(each.event.id)} that it has not done"
            for each in request.picture.events
            if each.drain == "done" and not vm.is_drained_for(each.event.id, each.event.type)
        )
        self.broken(Promise.BARRIER, vm.group, untrue)
        self.broken(Promise.RECOVERY, vm.group, duties.unchecked(vm, request.picture))

    def patching_began(self, vm: Conduct) -> None:
        vm.patching = True
        if not vm.is_drained_for(vm.maintenance, "Maintenance"):
            self.broken(Promise.BARRIER, vm.group, [f"{vm.name} was cleared to patch undrained"])
        event, ledger = vm.own_maintenance, self._ledger
        leave = ledger.approvals.get((event.id, event.terms)) or ledger.admitted[event.id]
        # With no go-ahead, nothing was decided after the drain.
        if (event.id, event.terms) not in ledger.approvals:
            leave = replace(leave, read_at=self._clock.now)
        act = self._act(event, [vm], leave, approving=True)
        self.broken(
            Promise.BUDGET, vm.group, budget.broken_limits(act), f"{vm.name} began to patch, so "
        )

    def approval_arrived(self, sender: Conduct, event_id: str) -> None:
        """Judged on the sender's last poll, since Azure may change an event at any instant."""
        lead = f"Azure received {sender.name}'s approval of {short(event_id)}, but "
        event = sender.feed[event_id]
        # Where a name was reused, the newer VM wins.
        by_name = {vm.name.lower(): vm for vm in self._vms.values() if vm.scope == sender.scope}
        named = [by_name[name] for name in event.vms]
        leave = self._ledger.approvals.get((event.id, event.terms))
        ordered = (
            len(named) == 1 and self._clock.now < self._orders.get(named[0], 0) + ORDER_IN_FLIGHT_S
        )
        if not (leave and leave.forced) and not (ordered and sender not in named):
            self.broken(
                Promise.BARRIER, sender.group, _against_approval(sender, event, named, leave), lead
            )
            if leave and not _approved_unaided(sender, event):
                act = self._act(event, named, leave, approving=True)
                self.broken(Promise.BUDGET, sender.group, budget.broken_limits(act), lead)
        for vm in named:
            vm.released.add(event_id)
        if event.type == "Terminate" and event_id in sender.own and sender.out:
            sender.expected_ends.add(event_id)

    # What the control plane does.

    def scanned(self, reading: Reading, partition: str) -> None:
        reading.partitions[partition] = dict(self._ledger.partitions[partition])
        reading.read_at[partition] = self._clock.now

    def swept(self, began_at: float) -> None:
        """A sweep has ended that met no fault."""
        self._sweeps.append(began_at)
        for vm in self._vms.values():
            if vm.condition.out_since < began_at - warning.STAYS_OUT_S and vm.is_member:
                alerts = [
                    each
                    for rows in self._ledger.partitions.values()
                    for each in values(rows, ALERTS)
                ]
                findings = warning.staying_out(vm, alerts, self._up_since, min(self._sweeps))
                self.broken(Promise.WARNING, vm.group, findings, "No alert is open, though ")

    def committed(self, reading: Reading, partition: str, rows: Mapping[str, str | None]) -> None:
        ledger, records, changed = self._ledger, [], []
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
                until = self._alerted_until[self._bearer(head["group"])]
                until[key.removeprefix(ALERTS)] = NEVER if data else self._clock.now
            elif key.startswith(POLICY):
                self._policy_since = self._clock.now
            elif key.startswith(OUTBOX) and data:
                records += value_of(data)
            elif key.startswith(EVENTS) and data:
                changed.append(value_of(data))
                ledger.events[key.removeprefix(EVENTS)] = changed[-1]
            elif key.startswith(EVENTS):
                ledger.events.pop(key.removeprefix(EVENTS), None)
        for each in records:
            self._take_record(each, forcing=reading.forcing)
        fresh = [row for row in changed if self._is_newly_admitted(row)]
        for row in changed:
            self._judge_row(reading, partition, row, fresh, records)

    def announced(self, request: SyncRequest, answer: SyncAnswer) -> None:
        vm = self._vms[request.picture.vm.vm_id]
        if answer.stored == request.mark:
            vm.heard(request, self._clock.now)
        if self._orders.get(vm) == math.inf:
            self._orders[vm] = self._clock.now
        self.broken(Promise.RECORD, vm.group, record.announced(vm, answer, self._ledger))

    # The end.

    def limits(self, group: str) -> Limits:
        return _limits(self._ledger.partitions[FLEET], group)

    def unsettled(self) -> Iterator[tuple[str, str]]:
        """Each group that is not yet at rest, with the reason."""
        for vm in self._vms.values():
            if vm.awake_since is None:
                if vm.is_member:
                    yield vm.group, f"{vm.name} is gone, and still a member"
            elif vm.condition.trouble:
                yield vm.group, f"{vm.name} is still {vm.condition.trouble}"
            elif vm.unacknowledged:
                yield vm.group, f"{vm.name} has not uploaded its journal"
        for rows in self._ledger.partitions.values():
            for head in values(rows, HEAD):
                for finding in _unsettled_in(head, rows):
                    yield self._bearer(head["group"]), finding

    def finished(self, history: Sequence[Json]) -> None:
        for group, finding in record.complete(self._vms.values(), history, self._ledger):
            self.broken(Promise.RECORD, group, [finding])

    def _judge_leaving(self, vm: Conduct) -> None:
        left = f"{vm.name} left the traffic"
        if vm.disk_is_new and vm.may_have_lost_a_drain:
            # It has lost its state, and may have been drained. A needless `recover` is allowed.
            return
        if not vm.own and not vm.maintenance:
            self.broken(Promise.BYSTANDER, vm.group, [f"{left}, and no event names it"])
        elif vm.observe:
            self.broken(Promise.POLICY, vm.group, [f"{left}, though it only observes"])
        elif pressing := duties.pressing(vm, self._clock.now):
            self._judge_deadline(vm, pressing)
        elif vm.is_member:
            self._judge_early_drain(vm)

    def _judge_deadline(self, vm: Conduct, events: Sequence[Shown]) -> None:
        seen_by = min(*self._sweeps, self._clock.now - 2 * SWEEP_S)
        if self._policy_since > seen_by or vm.answer is None:
            return
        group, limits = self._groups[vm.group], self.limits(vm.answer.group)
        for event in events:
            findings = warning.unforeseen(
                event, group, limits, seen_by, self._clock.now, self._alerted_until[vm.group]
            )
            self.broken(
                Promise.WARNING,
                vm.group,
                findings,
                f"No alert foretold that {vm.name}'s deadline would drain it, so that ",
            )

    def _judge_early_drain(self, vm: Conduct) -> None:
        ledger, lead = self._ledger, f"{vm.name} left the traffic early, but "
        acts = [
            self._act(event, [vm], ledger.admitted[event.id], approving=False)
            for event in (*vm.own.values(), vm.own_maintenance)
            if vm.vm_id in ledger.events.get(event.id, {}).get("holders", ())
            and event.id in ledger.admitted
        ]
        if not acts:
            self.broken(Promise.BUDGET, vm.group, ["it has no slot"], lead)
            return
        # One event that allows the drain is enough.
        act = min(
            acts,
            key=lambda each: (
                any(budget.broken_limits(each)),
                any(budget.broken_preferences(each)),
            ),
        )
        self.broken(Promise.BUDGET, vm.group, budget.broken_limits(act), lead)
        self.broken(Promise.POLICY, vm.group, budget.broken_preferences(act), lead)
        if not (act.is_exempt or act.restarts_the_sick):
            vm.condition.leave = act.leave
            vm.condition.turn_of = act.event.id if act.is_our_choice else ""

    def _act(
        self, event: Shown, named: Sequence[Conduct], leave: Leave, *, approving: bool
    ) -> budget.Act:
        group = self._groups[named[0].group]
        return budget.Act(
            event=event,
            named=named,
            group=group,
            leave=leave,
            now=self._clock.now,
            approving=approving,
        )

    def _bearer(self, name: str) -> str:
        return self._bearers.get(name, name)

    def _judge_recovering(self, vm: Conduct) -> None:
        reasons = duties.reasons_to_stay_drained(vm, self._ledger, self._clock.now)
        self.broken(Promise.RECOVERY, vm.group, reasons, f"{vm.name} began to recover, though ")

    def _take_record(self, stored: Json, *, forcing: bool) -> None:
        ledger = self._ledger
        ledger.record_ids.append(stored["id"])
        if stored["actor"] != "agent":
            subject = " ".join(filter(None, [stored["vm"], short(stored["event_id"])]))
            text = f"{stored['step']} {subject} ({stored['reason']}): {stored['message']}"
            group = "" if stored["step"] in ("held", "released") else stored["group"]
            self._timeline.note(self._bearer(group), "control plane", text)
            if stored["step"] in ("left", "closed") and stored["reason"] != "moved":
                self._take_leaving(self._vms[stored["vm_id"]], stored["reason"], forcing=forcing)
            return
        vm, step = self._vms[stored["vm_id"]], record.step_of(stored)
        ledger.steps[vm.vm_id][step] += 1
        if ledger.steps[vm.vm_id][step] > vm.journal[step]:
            self.broken(Promise.RECORD, vm.group, [f"{vm.name}'s `{step.step}` was stored twice"])

    def _take_leaving(self, vm: Conduct, reason: str, *, forcing: bool) -> None:
        vm.is_member, vm.left_at = False, self._clock.now
        alive = vm.awake_since is not None and vm.answered_at > self._clock.now - SWEEP_S
        if reason == "by_operator" and alive and not forcing:
            finding = f"{vm.name} is alive, and was forgotten without --force"
            self.broken(Promise.WARNING, vm.group, [finding])

    def _is_newly_admitted(self, row: Json) -> bool:
        admission = row["admission"]
        known = self._ledger.admissions
        return admission is not None and (row["event"]["id"], admission["number"]) not in known

    def _judge_row(
        self,
        reading: Reading,
        partition: str,
        row: Json,
        fresh: Sequence[Json],
        records: Sequence[Json],
    ) -> None:
        ledger, event_id, grant = self._ledger, row["event"]["id"], row["grant"]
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
        judge = partial(self.broken, group=self._bearer(decision.group), lead=lead)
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
        rows, fleet = self._ledger.partitions[partition], reading.partitions[FLEET]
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
            limits=_limits(fleet, group),
            holds=list(values(fleet, "c|hold|")),
            under_pressure=budget.is_under_pressure(
                _limits(fleet, group), self._groups[self._bearer(group)], reading.read_at[partition]
            ),
            longest_drain_s=max(vm.longest_drain_s for vm in self._groups[self._bearer(group)]),
            consented=row["event"]["id"] in self._consented,
        )


def _leave(decision: decisions.Decision, read_at: float, *, forced: bool) -> Leave:
    return Leave(
        read_at=read_at,
        limits=decision.limits,
        forced=forced,
        may_leave_none=decision.consented or decision.limits.in_window(decision.at),
        under_pressure=decision.under_pressure,
    )


def _approved_unaided(sender: Conduct, event: Shown) -> bool:
    own_deletion = event.terms == ("Terminate", (sender.name.lower(),))
    return own_deletion and any(
        (each.step, each.event_id) == ("approved", event.id) for each in sender.journal
    )


def _against_approval(
    sender: Conduct, event: Shown, named: Sequence[Conduct], leave: Leave | None
) -> Iterator[str]:
    if leave is None and not _approved_unaided(sender, event):
        yield "no such approval was stored"
    for vm in named:
        if not vm.out and not vm.rides_out(event):
            yield f"{vm.name} is taking traffic"


def _limits(fleet: Mapping[str, str], group: str) -> Limits:
    return limits_of(next((each["text"] for each in values(fleet, POLICY)), ""), group)


def _unsettled_in(head: Json, rows: Mapping[str, str]) -> Iterator[str]:
    for row in values(rows, EVENTS):
        yield f"the {row['event']['type']} {short(row['event']['id'])} is still open"
    for alert in values(rows, ALERTS):
        yield f"the alert {alert['kind']} is still open"
    for order in values(rows, "f|"):
        yield f"the order to approve for {order['vm_name']} still stands"
    if head["unavailable"]:
        yield f"{', '.join(head['unavailable'])} still counts as unavailable"
