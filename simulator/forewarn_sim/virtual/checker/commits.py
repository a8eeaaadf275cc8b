"""Each commit of the control plane: its records, its alerts, and the decisions in it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Final

from forewarn_sim.virtual.checker import decisions, record, warning, work
from forewarn_sim.virtual.checker.condition import NEVER, Leave
from forewarn_sim.virtual.checker.conduct import Conduct
from forewarn_sim.virtual.checker.docket import Docket, Promise
from forewarn_sim.virtual.checker.exemptions import Exemption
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
        # For each VM: until when an open alert warned that its event would break a limit.
        self.warned_until: dict[Conduct, float] = {}
        self.consented: set[str] = set()

    def scanned(self, reading: Reading, partition: str) -> None:
        reading.partitions[partition] = dict(self._docket.ledger.partitions[partition])
        reading.read_at[partition] = self._docket.clock.now

    def committed(self, reading: Reading, partition: str, rows: Mapping[str, str | None]) -> None:
        ledger, records, changed, tickets = self._docket.ledger, [], [], []
        for table in (ledger.partitions[partition], reading.partitions.get(partition, {})):
            for key, data in rows.items():
                if data is None:
                    table.pop(key, None)
                else:
                    table[key] = data
        for key, data in rows.items():
            if key.removeprefix(ALERTS) in warning.OF_A_LIMIT:
                self._take_warnings(partition)
            elif (
                key.startswith(MEMBERS)
                and data
                and (member := value_of(data))["standing"] != "left"
            ):
                self._docket.vms[member["picture"]["vm"]["vm_id"]].filed_under = partition
            elif key.startswith(POLICY):
                self.policy_since = self._docket.clock.now
            elif key.startswith(TURNS) and data and (turn := value_of(data))["event"]:
                appeared_at = self._docket.vms[turn["vm_id"]].appeared_at
                appeared_at.setdefault(turn["event"]["id"], self._docket.clock.now)
                tickets.append(turn)
            elif key.startswith(OUTBOX) and data:
                records += value_of(data)
            elif key.startswith(EVENTS) and data:
                changed.append(value_of(data))
        for each in records:
            self._take_record(each, forcing=reading.forcing)
        for each in sorted(records, key=lambda each: each["step"] != "roll_started"):
            self._follow_roll(each, reading.partitions.get(partition, {}))
        for row in changed:
            self._judge_row(reading, partition, row, records)
        for ticket in tickets:
            self._judge_ticket(reading, partition, ticket)

    def _take_warnings(self, partition: str) -> None:
        alerts = values(self._docket.ledger.partitions[partition], ALERTS)
        of_a_limit = [each for each in alerts if each["kind"] in warning.OF_A_LIMIT]
        for vm in (each for each in self._docket.vms.values() if each.filed_under == partition):
            if any(warning.names(each, vm) for each in of_a_limit):
                self.warned_until[vm] = NEVER
            elif self.warned_until.get(vm) == NEVER:
                self.warned_until[vm] = self._docket.clock.now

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
            for vm in docket.groups[group] if stored["step"] == "roll_resumed" else ():
                vm.worked_at = docket.clock.now if vm.turns else vm.worked_at
            docket.broken(Promise.ROLL, group, roll.recorded(stored, docket.clock.now))

    def _take_leaving(self, vm: Conduct, reason: str, *, forcing: bool) -> None:
        vm.is_member, vm.left_at = False, self._docket.clock.now
        alive = vm.awake_since is not None and vm.answered_at > self._docket.clock.now - SWEEP_S
        if reason == "by_operator" and alive and not forcing:
            finding = f"{vm.name} is alive, and was forgotten without --force"
            self._docket.broken(Promise.WARNING, vm.group, [finding])

    def _judge_row(
        self, reading: Reading, partition: str, row: Json, records: Sequence[Json]
    ) -> None:
        ledger, event_id = self._docket.ledger, row["event"]["id"]
        admission, grant = row["admission"], row["grant"]
        forced = reading.forcing and bool(grant and grant["forced"])
        decide = partial(self._decision, reading, partition, row)
        leave_of = partial(self._leave, reading, partition, forced=forced)
        if admission and (event_id, admission["number"]) not in ledger.admissions:
            ledger.admissions.add((event_id, admission["number"]))
            decision = decide(admission["at"])
            ledger.admitted[event_id] = leave_of(decision)
            self._judge(decision, "admitted", records, forced=forced)
        key = (event_id, terms_of(grant)) if grant else None
        if key and (key not in ledger.approvals or forced > ledger.approvals[key].forced):
            decision = decide(grant["at"])
            ledger.approvals[key] = leave_of(decision)
            # An offline agent's own decision is in its journal, and is judged when Azure gets it.
            if forced or not any(each["self_approved"] for each in decision.reports.values()):
                self._judge(decision, "approved", records, forced=forced)

    def _judge_ticket(self, reading: Reading, partition: str, ticket: Json) -> None:
        """Each attempt at a roll's work needs a new go-ahead, and so does a task's reboot."""
        ledger, key = self._docket.ledger, (ticket["event"]["id"], ticket["attempt"])
        data = ledger.partitions[partition].get(EVENTS + key[0])
        releases = {"working": ledger.attempts, "rebooting": ledger.reboots}.get(ticket["state"])
        if data and releases is not None and key not in releases:
            decision = self._decision(
                reading, partition, value_of(data), reading.read_at[partition]
            )
            releases[key] = self._leave(reading, partition, decision, forced=False)

    def _judge(
        self, decision: decisions.Decision, step: str, records: Sequence[Json], *, forced: bool
    ) -> None:
        event, approving = decision.event, step == "approved"
        outcome = "got its go-ahead" if approving else "got its slots"
        lead = f"The {event['type']} {short(event['id'])} {outcome}, but "
        judge = partial(self._docket.broken, group=self._docket.bearer(decision.group), lead=lead)
        judge(Promise.RECORD, findings=record.explained(decision.row, step, records))
        if Exemption.FORCE.covers(forced):
            return
        if approving:
            judge(Promise.BARRIER, findings=decisions.barrier(decision))
        judge(Promise.POLICY, findings=decisions.rules(decision, approving=approving))

    def _decision(
        self, reading: Reading, partition: str, row: Json, at: float
    ) -> decisions.Decision:
        """Uses the reports and the policy as the deciding call read them, which may be stale."""
        rows, fleet = self._docket.ledger.partitions[partition], reading.partitions[FLEET]
        group = next(values(rows, HEAD))["group"]
        vms = values(reading.partitions[partition], MEMBERS)
        return decisions.Decision(
            group=group,
            at=at,
            row=row,
            vms={vm["picture"]["vm"]["vm_id"]: vm for vm in vms if vm["standing"] != "left"},
            turns=list(values(reading.partitions[partition], TURNS)),
            limits=limits_in(fleet, group),
            holds=list(values(fleet, "c|hold|")),
            longest_drain_s=max(
                vm.longest_drain_s for vm in self._docket.groups[self._docket.bearer(group)]
            ),
            consented=row["event"]["id"] in self.consented,
        )

    def _leave(
        self, reading: Reading, partition: str, decision: decisions.Decision, *, forced: bool
    ) -> Leave:
        docket, in_window = self._docket, decision.limits.in_window(decision.at)
        scopes = {docket.vms[vm_id].scope for vm_id in decision.vms}
        return Leave(
            read_at=reading.read_at[partition],
            limits=decision.limits,
            forced=forced,
            despite_no=decision.was_given("despite_no"),
            may_leave_none=decision.consented or in_window or decision.was_given("alone"),
            elsewhere=frozenset(
                vm.vm_id
                for vm in docket.groups[docket.bearer(decision.group)]
                if vm.is_apart_from(partition, scopes)
            ),
        )


def limits_in(fleet: Mapping[str, str], group: str) -> Limits:
    return limits_of(next((each["text"] for each in values(fleet, POLICY)), ""), group)
