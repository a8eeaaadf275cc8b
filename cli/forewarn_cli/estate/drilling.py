"""`drill`: restart one VM through ARM, and follow its event to the end."""

import time
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Any, Final

from forewarn_cli.client.control import ControlClient, Unreachable, parsed
from forewarn_cli.estate.arm import Arm
from forewarn_cli.estate.asking import ask
from forewarn_cli.estate.drill_steps import STEPS, Outcome, Seen, outcomes
from forewarn_cli.estate.reports import Members, members_of, why_not_in
from forewarn_cli.failures import Failure, UsageError
from forewarn_cli.output import one_line, print_json, stderr, styled
from forewarn_cli.scaleset.findings import Severity
from forewarn_cli.scaleset.health_checks import check_repairs
from forewarn_cli.scaleset.probe_checks import check_probes
from forewarn_cli.scaleset.subject import Subject
from forewarn_cli.screens.screen import BAD, GOOD, WARN, Screen
from forewarn_cli.screens.words import natural_key
from forewarn_cli.subscription.account import explained
from forewarn_cli.subscription.inventory import Fleet
from forewarn_cli.subscription.resources import Target, Vm
from forewarn_contract.answers import EventView, GroupView, HistoryPage, MemberView, Status
from forewarn_contract.arm.client import POLL_INTERVAL_S, ArmFailure
from forewarn_contract.reasons import Standing
from forewarn_contract.records import Record
from forewarn_contract.wording import listed
from forewarn_protocol import __version__
from forewarn_protocol.clock import format_duration, iso_time
from forewarn_protocol.steps import Step

LOOK_EVERY_S: Final = 2
# An agent dates its steps by its own reckoning of the control plane's clock.
CLOCK_SLACK_S: Final = 60
# As in the control plane's roll call.
FRESH_CALL_S: Final = 15


def choose_vm(target: Target, members: Members, name: str) -> Vm:
    vms = sorted(target.vms, key=lambda vm: natural_key(vm.name))
    if name and not (vms := [vm for vm in vms if vm.name.lower() == name.lower()]):
        raise UsageError(f"{target.name} has no VM {name}.")
    if not (reporting := [vm for vm in vms if vm.running and vm.vm_id in members]):
        raise Failure(f"No agent reports from {name or target.name}. Run `forewarn enroll` first.")
    return min(reporting, key=lambda vm: members[vm.vm_id].leader)


def why_not_drill(target: Target, vm: Vm, members: Members, group: GroupView) -> str:
    """A restart cannot be cancelled, so a drill asks for none that would wait until it is due."""
    member = members[vm.vm_id]
    for each in (target.owner, vm):
        if each.approves_reboots:
            return (
                f"{each.name} is set to have Azure approve your restarts at once, so the VM would "
                "have no time to drain."
            )
    if member.agent.observe:
        return f"The agent on {vm.name} only observes, and would neither drain nor approve."
    if not member.agent.can_drain:
        return f"The agent on {vm.name} has no drain hook or [traffic], so nothing would drain."
    if reason := why_not_in(vm, vm.installed.version if vm.installed else "", member):
        return f"{vm.name}: {reason} Run `forewarn-agent check` there."
    if unseen := [each.name for each in target.vms if each.running and each.vm_id not in members]:
        return f"No agent reports from {listed(unseen)}, so Forewarn cannot tell what is serving."
    # Azure knows of a VM that has stopped before its heartbeat is missed.
    stopped = [each.name for each in target.vms if not each.running and each.vm_id in members]
    if out := dict.fromkeys([*(each.name for each in group.unavailable), *stopped]):
        return f"{group.name} already has {listed(out)} out of service."
    if group.roll:
        return f"{group.name} has a roll, which could take the slot. See `forewarn roll status`."
    if group.events:
        return f"{group.name} has an event under way. See `forewarn status`."
    if group.held:
        return f"{group.name} is held. See `forewarn status`."
    if group.slots < 1 or group.available <= (group.min_available or 0):
        return f"The policy lets no VM of {group.name} be out."
    return ""


def doubtful_peers(vm: Vm, members: Members, group: GroupView, since: float) -> list[str]:
    """The peers that have not called since then, if the group could not also spare them."""
    peers = (m for id, m in members.items() if m.group == group.name and id != vm.vm_id)
    unheard = [m.vm.name for m in peers if m.standing is Standing.MEMBER and m.last_heard < since]
    spare = 0 if group.max_unavailable_zones else group.slots - 1
    return unheard if len(unheard) > spare else []


class Drill:
    def __init__(self, arm: Arm, control: ControlClient, name: str, vm_name: str) -> None:
        self._arm = arm
        self._control = control
        with explained():
            (self._target,) = arm.targets([name])
        members = members_of(control)
        self._vm = choose_vm(self._target, members, vm_name)
        self._member: MemberView = members[self._vm.vm_id]
        self._event: EventView | None = None
        self._earlier: set[str] = set()
        self._next_poll = 0.0

    def run(self, wait_s: float, *, yes: bool, as_json: bool) -> bool:
        _, group, _ = self._check()
        warnings = self._check_probes()
        for each in warnings:
            stderr().print(styled(each, WARN), soft_wrap=True)
        if not yes:
            rest = f"{group.members - 1} of the {group.members} VMs in {group.name} will serve"
            ask(f"Restart {self._vm.name}? Meanwhile {rest}. The restart cannot be cancelled.")
        asked_at = self._await_peers(wait_s)
        self._earlier = {each.event_id for each in self._history(asked_at)}
        operation = self._restart()
        stderr().print(styled(f"Asked Azure to restart {self._vm.name}."), soft_wrap=True)
        seen, deadline, shown = Seen(now=asked_at), time.monotonic() + wait_s, 0
        while True:
            was_waiting_for = seen.waiting_for
            with suppress(Unreachable):
                seen = self._look(seen, asked_at, operation)
            found = outcomes(seen, out_of_time=time.monotonic() >= deadline)
            if not as_json:
                _show(found[shown:], asked_at)
            shown = len(found)
            failed = bool(found) and found[-1].at is None
            if failed or len(found) == len(STEPS):
                break
            if seen.waiting_for not in ("", was_waiting_for):
                stderr().print(styled(f"... {seen.waiting_for}"), soft_wrap=True)
            time.sleep(LOOK_EVERY_S)
        if as_json:
            print_json({**self._report(seen, found, asked_at), "warnings": warnings})
        else:
            self._conclude(seen, failed=failed)
        return not failed

    def _await_peers(self, wait_s: float) -> float:
        """The control plane's roll call would find a dead peer only after the restart was asked."""
        deadline, said = time.monotonic() + wait_s, False
        now, group, members = self._check()
        since = now - FRESH_CALL_S
        while peers := doubtful_peers(self._vm, members, group, since):
            if time.monotonic() >= deadline:
                raise Failure(
                    f"The control plane has had no recent call from {listed(peers)}. Nothing was "
                    "restarted."
                )
            if not said:
                stderr().print(styled(f"... wait for a call from {listed(peers)}"), soft_wrap=True)
                said = True
            time.sleep(LOOK_EVERY_S)
            now, group, members = self._check()
        # The question and the wait may have been long.
        with explained():
            self._target = self._arm.reread(self._target)
        return self._check()[0]

    def _check(self) -> tuple[float, GroupView, Members]:
        now, group = self._status()
        members = members_of(self._control)
        # A Uniform set gives a deleted instance's id to a new one.
        vm = next((each for each in self._target.vms if each.vm_id == self._vm.vm_id), None)
        if group is None or vm is None or vm.vm_id not in members:
            raise Failure(f"{self._vm.name} has just left its group. Nothing was restarted.")
        if reason := why_not_drill(self._target, vm, members, group):
            raise Failure(f"{reason} Nothing was restarted.")
        return now, group, members

    def _check_probes(self) -> list[str]:
        """Every step could pass while requests fail. Refuses if so, and returns lesser doubts."""
        members = members_of(self._control)
        fleet = Fleet.of(members.values(), parsed(Status, self._control.get("status")))
        with self._arm.account.surveying() as survey:
            # The whole group, since a rule may lead to VMs beyond the target.
            inventory = survey.inventory({self._target.group, self._member.group}.__contains__)
        subject = Subject(self._target, inventory, fleet)
        findings = [
            each
            for each in (*check_probes(subject), *check_repairs(subject))
            if each.severity is not Severity.NOTE and (not each.vms or self._vm.name in each.vms)
        ]
        # With no [traffic], the drain hook may fail the probe by means that cannot be seen.
        if faults := [
            f for f in findings if self._member.agent.traffic or f.severity is Severity.SERIOUS
        ]:
            lines = [f"{each.message} {each.fix}" for each in faults]
            commands = dict.fromkeys(f"  {each}" for fault in faults for each in fault.commands)
            raise Failure("\n".join([*lines, *commands, "Nothing was restarted."]))
        warnings = [f"{each.message} {each.consequence}" for each in findings]
        if inventory.unread and self._member.agent.traffic:
            warnings.append(
                f"You may not read the {listed(inventory.unread)}, so no probe was checked."
            )
        return warnings

    def _restart(self) -> str:
        try:
            return self._arm.begin_restart(self._vm.compute_id)
        except ArmFailure as failure:
            outcome = "Nothing was restarted."
            if not failure.refused:
                outcome = "The VM may restart all the same: look at `forewarn status`."
            raise Failure(
                f"Azure did not accept the restart ({one_line(str(failure))}). {outcome}"
            ) from None

    def _status(self) -> tuple[float, GroupView | None]:
        # A group's name is not a glob, so all are asked for.
        status = parsed(Status, self._control.get("status"))
        return status.time, next((g for g in status.groups if g.name == self._member.group), None)

    def _history(self, asked_at: float) -> list[Record]:
        query = {"vm": self._vm.vm_id, "since": iso_time(asked_at - CLOCK_SLACK_S)}
        records: list[Record] = []
        cursor = None
        while True:
            page = parsed(HistoryPage, self._control.get("history", cursor=cursor, **query))
            records += (each for each in page.records if each.event_id not in self._earlier)
            if (cursor := page.next) is None:
                return records

    def _look(self, seen: Seen, asked_at: float, operation: str) -> Seen:
        records = self._history(asked_at)
        now, group = self._status()
        available = group and all(vm.vm_id.lower() != self._vm.vm_id for vm in group.unavailable)
        seen = replace(seen, now=now, records=records, available=bool(available), waiting_for="")
        for event in group.events if group else ():
            if event.id == seen.event_id:
                self._event = self._event or event
                seen = replace(seen, waiting_for=event.message)
        is_open = seen.restarted_at is None and not seen.restart_failure
        if is_open and time.monotonic() >= self._next_poll:
            self._next_poll = time.monotonic() + POLL_INTERVAL_S
            try:
                if not operation or self._arm.has_finished(operation):
                    seen = replace(seen, restarted_at=now)
            except ArmFailure as failure:
                if failure.status not in (None, HTTPStatus.TOO_MANY_REQUESTS, *range(502, 505)):
                    seen = replace(seen, restart_failure=one_line(str(failure)))
        return seen

    def _conclude(self, seen: Seen, *, failed: bool) -> None:
        screen = Screen()
        if not failed:
            screen.say(f"The drill passed. {self._vm.name} is back in service.")
        else:
            pending = seen.restarted_at is None and not seen.restart_failure
            screen.say("The drill failed.", "Azure will still restart the VM." if pending else "")
            screen.command(*(("explain", seen.event_id) if seen.event_id else ("status",)))
        screen.show()

    def _report(self, seen: Seen, found: list[Outcome], asked_at: float) -> dict[str, Any]:
        def after(at: float | None) -> float | None:
            return None if at is None else round(max(at - asked_at, 0), 1)

        def first(*steps: str) -> float | None:
            record = seen.first(*steps)
            return after(record.time if record else None)

        notice, event, target = seen.first(Step.SEEN), self._event, self._target
        kind = "Uniform" if target.uniform else "Flexible"
        return {
            "ok": found[-1].at is not None,
            "vm": self._vm.name,
            "group": self._member.group,
            "event_id": seen.event_id or None,
            "asked_at": iso_time(asked_at),
            "steps": [
                {
                    "step": e.step,
                    "ok": e.at is not None,
                    "after_s": after(e.at),
                    "message": e.message,
                }
                for e in found
            ],
            # No name, id or hook output, so that it can be shared as it is.
            "azure": {
                "forewarn": __version__,
                "agent": self._member.agent.version,
                "target": kind if target.scale_set else target.owner.compute_id.kind,
                "location": self._vm.location,
                "size": self._vm.size or (target.scale_set.size if target.scale_set else ""),
                "os": self._vm.profile.os,
                "event": event
                and {
                    "type": event.type,
                    "source": event.source,
                    "description": event.description,
                    "duration_s": event.duration_s,
                    "vms_named": len(event.vms),
                },
                "after_s": {
                    "seen": first(Step.SEEN),
                    "not_before": after(notice.not_before if notice else None),
                    "approval_sent": first(Step.APPROVAL_SENT),
                    "started": first(Step.STARTED),
                    "restart_finished": after(seen.restarted_at),
                    "gone": first(Step.GONE),
                },
            },
        }


def _show(found: list[Outcome], asked_at: float) -> None:
    screen = Screen()
    for each in found:
        took = "" if each.at is None else format_duration(round(max(each.at - asked_at, 0)))
        verdict = styled("failed", BAD) if each.at is None else styled("ok", GOOD)
        verdict.pad_right(len("failed") - len(verdict))
        screen.say(verdict.append(f"  {each.step:<9} {took:>7} "), each.message)
    screen.show()
