"""The checker's entry point. The simulation reports what happens, and each step is judged."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Final

from forewarn_protocol.sync import JournalEntry, SyncAnswer, SyncRequest
from forewarn_sim.virtual.checker import bracing, budget, duties, record, warning
from forewarn_sim.virtual.checker.commits import SWEEP_S, Commits, limits_in
from forewarn_sim.virtual.checker.condition import Leave
from forewarn_sim.virtual.checker.conduct import Conduct
from forewarn_sim.virtual.checker.docket import Docket, Promise
from forewarn_sim.virtual.checker.exemptions import IDLE_OUT_S, Exemption
from forewarn_sim.virtual.checker.policy_file import Limits
from forewarn_sim.virtual.checker.rows import (
    ALERTS,
    EVENTS,
    FLEET,
    HEAD,
    Json,
    values,
)
from forewarn_sim.virtual.checker.shown import Shown
from forewarn_sim.virtual.clock import Clock
from forewarn_sim.virtual.timeline import Timeline, short

# A duty is judged this long after it falls due, so that what is due at that instant can happen.
INSTANT_S: Final = 0.01
# The control plane learns that it is up again from its next sweep.
NEXT_SWEEP_S: Final = 45
# After a hung VM is heard again, an order to approve for it may still be on its way for this long.
ORDER_IN_FLIGHT_S: Final = 90


class Checker(Docket):
    def __init__(self, clock: Clock, timeline: Timeline) -> None:
        super().__init__(clock, timeline)
        self.commits = Commits(self)
        # When the last two sweeps that met no fault began.
        self._sweeps = deque([0.0, 0.0], maxlen=2)
        self._up_since = clock.now
        self._review_at: dict[str, float] = {}
        # The VMs for which an operator ran `approve --vm --force`, which has another VM of the same
        # set send the approval. With each, when the control plane next heard from that VM.
        self._orders: dict[Conduct, float] = {}

    # What operators do, and outages of the control plane.

    def control_plane_down(self, until: float) -> None:
        self._up_since = until + NEXT_SWEEP_S

    def retagged(self, group: str, tag: str) -> None:
        self.bearers[tag] = group

    def consent_given(self, event_id: str) -> None:
        self.commits.consented.add(event_id)

    def roll_resumed(self, group: str) -> None:
        self.rolls[self.bearer(group)].resumes += 1

    def relay_ordered(self, vm: Conduct) -> None:
        self._orders[vm] = math.inf

    # What VMs do.

    def stepped(self, vm: Conduct) -> None:
        if not vm.own and not vm.out and not vm.shutdown:
            return
        now = self.clock.now
        owed = (
            (Promise.DEADLINE, duties.to_drain(vm)),
            (Promise.DEADLINE, bracing.to_brace(vm)),
            (Promise.DEADLINE, bracing.to_let_go(vm)),
            (Promise.RECOVERY, duties.to_recover(vm)),
        )
        for promise, outstanding in owed:
            for duty in outstanding:
                at = duty.by + INSTANT_S
                if now >= at:
                    self.broken(promise, vm.group, [duty.text])
                elif not now < self._review_at.get(vm.vm_id, now) <= at:
                    self._review_at[vm.vm_id] = at
                    self.clock.at(at, partial(self.stepped, vm))

    def journalled(self, vm: Conduct, entries: Sequence[JournalEntry]) -> None:
        vm.journalled(entries, self.clock.now)
        for event in (vm.own[each.event_id] for each in entries if each.step == "approved"):
            if not duties.may_approve_unaided(vm, event, self.clock.now):
                finding = f"{vm.name} approved {short(event.id)} without a go-ahead"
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
        if hook == "drain" and event_id not in (*vm.own, *vm.own_work, vm.shutdown):
            finding = f"{vm.name} ran its drain for {short(event_id)}, which does not name it"
            self.broken(Promise.BYSTANDER, vm.group, [finding])
        if hook == "brace":
            findings = bracing.against_bracing(vm, event_id, self.clock.now)
            self.broken(Promise.BYSTANDER, vm.group, findings, f"{vm.name} braced, though ")
        if hook == "unbrace":
            findings = bracing.against_unbracing(vm, self.clock.now)
            self.broken(Promise.RECOVERY, vm.group, findings, f"{vm.name} unbraced, though ")
        if hook == "recover":
            self._judge_recovering(vm)
        if hook == "drain" and not vm.runs_drain_for(event_id, kind):
            finding = f"{vm.name} stopped its service for a Freeze, and nothing will start it"
            self.broken(Promise.RECOVERY, vm.group, [finding])
        vm.hook_started(hook, event_id, kind, self.clock.now)

    def shutdown_released(self, vm: Conduct) -> None:
        findings = bracing.against_shutting_down(vm, self.clock.now)
        self.broken(
            Promise.DEADLINE, vm.group, findings, f"{vm.name} allowed its shutdown, though "
        )
        vm.held_at = None

    def reported(self, vm: Conduct, request: SyncRequest) -> None:
        vm.called(request, self.clock.now)
        untrue = (
            f"{vm.name} reported a drain for {short(each.event.id)} that it has not done"
            for each in request.picture.events
            if each.drain == "done" and not vm.is_drained_for(each.event.id, each.event.type)
        )
        self.broken(Promise.BARRIER, vm.group, untrue)
        self.broken(Promise.RECOVERY, vm.group, duties.unchecked(vm, request.picture))

    def patching_began(self, vm: Conduct) -> None:
        vm.patching, vm.worked_at = True, self.clock.now
        event = vm.maintenance_as(vm.maintenance)
        self._judge_drained(vm, event.id)
        self._judge_go_ahead(vm, event.id, self.ledger.approvals.get((event.id, event.terms)))

    def task_began(self, vm: Conduct, event_id: str, attempt: int) -> None:
        vm.runs_task = True
        self._judge_drained(vm, event_id)
        self._work_began(vm, event_id, attempt)

    def command_began(self, vm: Conduct, event_id: str, attempt: int) -> None:
        vm.commands += 1
        self._work_began(vm, event_id, attempt)

    def task_ended(self, vm: Conduct, *, ok: bool) -> None:
        vm.runs_task = False
        self._work_ended(vm, ok=ok)

    def command_ended(self, vm: Conduct, *, ok: bool) -> None:
        vm.commands -= 1
        self._work_ended(vm, ok=ok)

    def task_rebooted(self, vm: Conduct, event_id: str, attempt: int) -> None:
        self._judge_drained(vm, event_id)
        self._judge_go_ahead(vm, event_id, self.ledger.reboots.get((event_id, attempt)), "reboot")

    def _work_began(self, vm: Conduct, event_id: str, attempt: int) -> None:
        vm.worked_at = self.clock.now
        self._judge_go_ahead(vm, event_id, self.ledger.attempts.get((event_id, attempt)))
        self.broken(Promise.ROLL, vm.group, self.rolls[vm.group].work_began(vm.vm_id, vm.name))

    def _work_ended(self, vm: Conduct, *, ok: bool) -> None:
        vm.worked_at = self.clock.now
        if ok:
            self.rolls[vm.group].succeeded.add(vm.vm_id)

    def _judge_drained(self, vm: Conduct, event_id: str) -> None:
        if not vm.is_drained_for(event_id, "Maintenance"):
            self.broken(
                Promise.BARRIER, vm.group, [f"{vm.name} got a go-ahead to patch while undrained"]
            )

    def _judge_go_ahead(
        self, vm: Conduct, event_id: str, leave: Leave | None, deed: str = "patch"
    ) -> None:
        findings: Iterable[str] = ["it has no go-ahead"]
        if leave:
            act = self._act(vm.maintenance_as(event_id), [vm], leave, approving=True)
            findings, vm.release = budget.broken_limits(act), leave
        self.broken(Promise.BUDGET, vm.group, findings, f"{vm.name} began to {deed}, but ")

    def approval_arrived(self, sender: Conduct, event_id: str) -> None:
        """Judged on the sender's last poll, since Azure may change an event at any instant."""
        lead = f"Azure received {sender.name}'s approval of {short(event_id)}, but "
        event = sender.feed[event_id]
        # Where a name was reused, the newer VM wins.
        by_name = {vm.name.lower(): vm for vm in self.vms.values() if vm.scope == sender.scope}
        named = [by_name[name] for name in event.vms]
        leave = self.ledger.approvals.get((event.id, event.terms))
        ordered = (
            len(named) == 1 and self.clock.now < self._orders.get(named[0], 0) + ORDER_IN_FLIGHT_S
        )
        if not Exemption.FORCE.covers(
            (leave and leave.forced) or (ordered and sender not in named)
        ):
            self.broken(
                Promise.BARRIER, sender.group, _against_approval(sender, event, named, leave), lead
            )
            is_repeat = all(event_id in vm.released for vm in named)
            if leave and not Exemption.APPROVAL_STANDS.covers(is_repeat):
                self._judge_release(sender, event, named, leave, lead)
        for vm in named:
            vm.released.add(event_id)
            vm.release = leave
        if event.type == "Terminate" and event_id in sender.own and sender.out:
            sender.expected_ends.add(event_id)

    def _judge_release(
        self, sender: Conduct, event: Shown, named: Sequence[Conduct], leave: Leave, lead: str
    ) -> None:
        if Exemption.TERMINATE.covers(_approved_unaided(sender, event)):
            return
        act = self._act(event, named, leave, approving=True)
        self.broken(Promise.BUDGET, sender.group, budget.broken_limits(act), lead)
        at_work = (f"work is running on {vm.name}" for vm in named if vm.is_at_work)
        self.broken(Promise.ROLL, sender.group, at_work if event.is_platform else (), lead)

    # What the control plane does.

    def swept(self, began_at: float) -> None:
        """A sweep has ended that met no fault."""
        self._sweeps.append(began_at)
        for vm in self.vms.values():
            if vm.condition.out_since < began_at - IDLE_OUT_S and vm.is_member:
                alerts = [
                    each
                    for rows in self.ledger.partitions.values()
                    for each in values(rows, ALERTS)
                ]
                findings = warning.staying_out(vm, alerts, self._up_since, min(self._sweeps))
                self.broken(Promise.WARNING, vm.group, findings, "No alert is open, though ")

    def announced(self, request: SyncRequest, answer: SyncAnswer) -> None:
        vm = self.vms[request.picture.vm.vm_id]
        if answer.stored == request.mark:
            vm.heard(request, self.clock.now)
        if self._orders.get(vm) == math.inf:
            self._orders[vm] = self.clock.now
        self.broken(Promise.RECORD, vm.group, record.announced(vm, answer, self.ledger))
        if answer.turn and answer.turn.event.source == "Roll" and vm.group in self.rolls:
            findings = self.rolls[vm.group].held(vm.vm_id, vm.name, self.clock.now)
            self.broken(Promise.ROLL, vm.group, findings)

    # The end.

    def limits(self, group: str) -> Limits:
        return limits_in(self.ledger.partitions[FLEET], group)

    def unsettled(self) -> Iterator[tuple[str, str]]:
        """Each group that is not yet at rest, with the reason."""
        for vm in self.vms.values():
            if vm.awake_since is None:
                if vm.is_member:
                    yield vm.group, f"{vm.name} is gone, but its group still counts it"
            elif vm.condition.trouble:
                yield vm.group, f"{vm.name} is still {vm.condition.trouble}"
            elif vm.braced and "unbrace" in vm.hooks:
                yield vm.group, f"{vm.name} is still braced"
            elif vm.unacknowledged:
                yield vm.group, f"{vm.name} has not uploaded its journal"
        for rows in self.ledger.partitions.values():
            for head in values(rows, HEAD):
                for finding in _unsettled_in(head, rows):
                    yield self.bearer(head["group"]), finding

    def finished(self, history: Sequence[Json]) -> None:
        for group, finding in record.complete(self.vms.values(), history, self.ledger):
            self.broken(Promise.RECORD, group, [finding])

    def _judge_leaving(self, vm: Conduct) -> None:
        left = f"{vm.name} left the traffic"
        if Exemption.LOST_DISK.covers(vm.disk_is_new and vm.may_have_lost_a_drain):
            return
        if (vm.shutdown or vm.has_just_shut_down) and not vm.observe:
            return
        if not vm.own and not vm.own_work:
            self.broken(Promise.BYSTANDER, vm.group, [f"{left}, but no event names it"])
        elif vm.observe:
            self.broken(Promise.POLICY, vm.group, [f"{left}, though it only observes"])
        elif pressing := duties.pressing(vm, self.clock.now):
            self._judge_deadline(vm, pressing)
        elif vm.is_member:
            self._judge_early_drain(vm)

    def _judge_deadline(self, vm: Conduct, events: Sequence[Shown]) -> None:
        seen_by = min(*self._sweeps, self.clock.now - 2 * SWEEP_S)
        if self.commits.policy_since > seen_by or vm.answer is None:
            return
        peers, limits = self.groups[vm.group], self.limits(vm.answer.group)
        group = [each for each in peers if not each.is_apart_from(vm.filed_under, {vm.scope})]
        for event in events:
            findings = warning.unforeseen(
                event, group, limits, seen_by, self.clock.now, self.commits.warned_until
            )
            self.broken(
                Promise.WARNING,
                vm.group,
                findings,
                f"No alert warned that {vm.name} would drain at its last moment. Now ",
            )

    def _judge_early_drain(self, vm: Conduct) -> None:
        ledger, lead = self.ledger, f"{vm.name} left the traffic early, but "
        acts = [
            self._act(event, [vm], ledger.admitted[event.id], approving=False)
            for event in (*vm.own.values(), *map(vm.maintenance_as, vm.own_work))
            if ledger.slots_of(vm.vm_id, event.id) and event.id in ledger.admitted
        ]
        if not acts:
            self.broken(Promise.BUDGET, vm.group, ["it has no slot"], lead)
            return
        # One event that allows the drain is enough.
        act = min(acts, key=lambda each: any(budget.broken_limits(each)))
        self.broken(Promise.BUDGET, vm.group, budget.broken_limits(act), lead)
        if not (act.is_exempt or act.restarts_the_sick):
            vm.condition.leave, vm.condition.left_for = act.leave, act.event.id

    def _act(
        self, event: Shown, named: Sequence[Conduct], leave: Leave, *, approving: bool
    ) -> budget.Act:
        group = [vm for vm in self.groups[named[0].group] if vm.vm_id not in leave.elsewhere]
        return budget.Act(
            event=event,
            named=named,
            group=group,
            leave=leave,
            now=self.clock.now,
            approving=approving,
        )

    def _judge_recovering(self, vm: Conduct) -> None:
        reasons = duties.reasons_to_stay_drained(vm, self.ledger, self.clock.now)
        self.broken(Promise.RECOVERY, vm.group, reasons, f"{vm.name} began to recover, though ")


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
    told_at = sender.answer.time if sender.answer else 0
    for vm in named:
        # Swapping another named VM's disk undoes that VM's drain. The sender learns of that only
        # after the control plane's next pass.
        is_unknowable = vm is not sender and told_at < vm.swap_told_at + SWEEP_S
        if not (vm.out or vm.rides_out(event) or Exemption.LOST_DISK.covers(is_unknowable)):
            yield f"{vm.name} is taking traffic"


def _unsettled_in(head: Json, rows: Mapping[str, str]) -> Iterator[str]:
    for row in values(rows, EVENTS):
        yield f"the {row['event']['type']} {short(row['event']['id'])} is still open"
    for alert in values(rows, ALERTS):
        yield f"the alert {alert['kind']} is still open"
    for order in values(rows, "f|"):
        yield f"the order to approve for {order['vm_name']} still stands"
    if head["unavailable"]:
        yield f"{', '.join(head['unavailable'])} still counts as out"
