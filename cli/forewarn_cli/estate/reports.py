"""Waiting for agents to report to the control plane, or to retire."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Final

from forewarn_cli.client.control import ControlClient, Unreachable, parsed
from forewarn_cli.estate.arm import Arm
from forewarn_cli.estate.package import explain_failure
from forewarn_cli.failures import Failure
from forewarn_cli.output import one_line
from forewarn_cli.subscription.resources import Vm
from forewarn_contract.answers import GroupView, MemberView, Status
from forewarn_contract.arm.client import Gone
from forewarn_contract.reasons import Standing
from forewarn_contract.rolls import UNDER_WAY, RollState, TurnState
from forewarn_contract.wording import listed
from forewarn_protocol.clock import format_duration
from forewarn_protocol.sync import Phase

# Compute allows 12 reads of one VM a minute.
LOOK_EVERY_S: Final = 6
_NO_REPORT: Final = (
    "The agent has not reported. Check the VM's route out, and the agent's log there "
    "(`journalctl -u forewarn-agent`)."
)

Members = Mapping[str, MemberView]


def members_of(control: ControlClient) -> dict[str, MemberView]:
    return {
        each.vm.vm_id.lower(): each for each in parsed(list[MemberView], control.get("members"))
    }


def why_busy(vms: Iterable[Vm], members: Members, groups: Iterable[GroupView]) -> str:
    """Empty if these VMs' agents may be restarted now. A restart would cut a running task short."""
    theirs = {members[vm.vm_id].group for vm in vms if vm.vm_id in members}
    for group in (each for each in groups if each.name in theirs):
        turns = group.roll.turns if group.roll else ()
        goes_on = group.roll and group.roll.state in (RollState.QUEUED, RollState.RUNNING)
        if goes_on or any(turn.state in UNDER_WAY for turn in turns):
            return (
                f"{group.name} has a roll under way. Let it end, or pause it and let its VMs "
                "come back. See `forewarn roll status`."
            )
        # A halted roll leaves its failed VM drained, and fixing that VM may take a new config.
        failed = {turn.event_id for turn in turns if turn.state is TurnState.FAILED}
        events = (each for each in group.events if each.id not in failed)
        if out := [vm.name for each in events for vm in each.vms if vm.holds_slot]:
            return f"{listed(out)} of {group.name} is taking its turn. See `forewarn status`."
    return ""


def why_not_in(vm: Vm, version: str, member: MemberView | None) -> str:
    """Empty once the VM has this version, reads its events and counts as available."""
    if vm.installed and not (vm.has_run(version) and vm.installed.succeeded):
        return "Azure has not finished installing the agent."
    if member is None or member.silent:
        return _NO_REPORT
    if not member.feed_ok:
        return "The agent cannot read Scheduled Events. Azure may take five minutes to start them."
    if member.standing is Standing.JOINING or not member.healthy or member.phase == Phase.REJOINING:
        return "The agent reports, but `health` or `ready` fails."
    return ""


class Reports:
    def __init__(self, arm: Arm, control: ControlClient, wait_s: float, before: Members) -> None:
        self._arm = arm
        self._control = control
        self._wait_s = wait_s
        self._before = before

    def status(self) -> Status:
        return parsed(Status, self._control.get("status"))

    def member(self, vm: Vm) -> MemberView | None:
        return members_of(self._control).get(vm.vm_id)

    def soundest(self, versions: Mapping[Vm, str]) -> Vm:
        members = members_of(self._control)
        return min(
            versions, key=lambda vm: bool(why_not_in(vm, versions[vm], members.get(vm.vm_id)))
        )

    def rank_as_first(self, vm: Vm) -> tuple[bool, bool]:
        """The lowest is the best to try a change on: well now, and not the leader."""
        if not (member := self._before.get(vm.vm_id)):
            return False, False
        return member.silent or not member.healthy or member.phase != Phase.SERVING, member.leader

    def await_calm(self, vms: Collection[Vm]) -> None:
        """A roll or a turn may have begun since the plan was made."""
        deadline = time.monotonic() + self._wait_s
        if self._before.keys().isdisjoint(vm.vm_id for vm in vms):
            return
        while reason := why_busy(vms, self._before, self.status().groups):
            if time.monotonic() >= deadline:
                raise Failure(f"Gave up after {format_duration(self._wait_s)}. {reason}")
            time.sleep(LOOK_EVERY_S)

    def await_new_agent(self, vm: Vm, version: str, *, had_agent: bool) -> None:
        """What the control plane knows of the VM may still come from the previous agent."""
        self.await_agents({vm: version})
        if had_agent and (old := self.member(vm)):

            def why_not(vm: Vm, members: Members) -> str:
                member = members.get(vm.vm_id)
                return "" if member and member.last_heard > old.last_heard else _NO_REPORT

            self._await([vm], why_not)
            self.await_agents({self._arm.read_vm(vm.compute_id): version})

    def await_agents(self, versions: Mapping[Vm, str]) -> None:
        """Each VM was read after its change had finished."""
        latest = {vm: vm for vm in versions}

        def require_no_failure(vms: Iterable[Vm]) -> None:
            results = {vm: latest[vm].installed for vm in vms if latest[vm].has_run(versions[vm])}
            failed = {vm: explain_failure(r.result) for vm, r in results.items() if r and r.failed}
            if failed:
                raise Failure(f"The agent could not be installed.\n{_sentences(failed)}")

        def why_not(vm: Vm, members: Members) -> str:
            now, version = latest[vm], versions[vm]
            if now.installed and not (now.has_run(version) and now.installed.succeeded):
                now = latest[vm] = self._arm.read_vm(vm.compute_id)
                require_no_failure([vm])
            return why_not_in(now, version, members.get(vm.vm_id))

        require_no_failure(versions)
        self._await(versions, why_not)

    def await_retirement(self, vms: Collection[Vm]) -> list[Vm]:
        """Returns those that were silent, and so cannot retire."""
        silent = {}

        def why_not(vm: Vm, members: Members) -> str:
            member = members.get(vm.vm_id)
            silent[vm] = bool(member and member.silent)
            if member is None or member.silent:
                return ""
            return (
                "The VM has not left its group. If its agent still runs, enroll it and unenroll "
                "it again. If not, run `forewarn forget`."
            )

        self._await(vms, why_not)
        return [vm for vm in vms if silent.get(vm)]

    def _await(self, vms: Collection[Vm], why_not: Callable[[Vm, Members], str]) -> None:
        deadline = time.monotonic() + self._wait_s
        pending = dict.fromkeys(vms, "The control plane does not answer.")
        while pending:
            with suppress(Unreachable):
                members = members_of(self._control)
                for vm in list(pending):
                    try:
                        pending[vm] = why_not(vm, members)
                    except Gone:
                        pending[vm] = ""
                pending = {vm: why for vm, why in pending.items() if why}
            if pending and time.monotonic() >= deadline:
                pending = {vm: why for vm, why in pending.items() if self._is_still_there(vm)}
                if pending:
                    waited = format_duration(self._wait_s)
                    reasons = _sentences(self._with_hook_output(pending))
                    raise Failure(f"Gave up after {waited}.\n{reasons}")
            time.sleep(LOOK_EVERY_S if pending else 0)

    def _with_hook_output(self, reasons: Mapping[Vm, str]) -> dict[Vm, str]:
        """Adds each failing check's output now, since undoing the change may remove the agent."""
        said = {}
        with suppress(Unreachable):
            out = (vm for group in self.status().groups for vm in group.unavailable)
            said = {vm.vm_id.lower(): one_line(vm.failing_check) for vm in out}
        return {vm: f"{why} {said.get(vm.vm_id, '')}".strip() for vm, why in reasons.items()}

    def _is_still_there(self, vm: Vm) -> bool:
        """The set may have scaled in meanwhile."""
        with suppress(Gone):
            return self._arm.read_vm(vm.compute_id).vm_id == vm.vm_id
        return False


def _sentences(reasons: Mapping[Vm, str]) -> str:
    names = defaultdict(list)
    for vm, reason in reasons.items():
        names[reason].append(vm.name)
    return "\n".join(f"{listed(each)}: {reason}" for reason, each in names.items())
