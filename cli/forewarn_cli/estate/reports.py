"""Waiting for agents to report to the control plane, or to retire."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Final

from forewarn_cli.client.control import ControlClient, Unreachable, parsed
from forewarn_cli.estate.arm import Arm
from forewarn_cli.estate.package import explain_failure
from forewarn_cli.estate.resources import Resource
from forewarn_cli.failures import Failure
from forewarn_contract.answers import MemberView
from forewarn_contract.arm.client import Gone
from forewarn_contract.reasons import Standing
from forewarn_contract.wording import listed
from forewarn_protocol.clock import format_duration
from forewarn_protocol.sync import Phase

LOOK_EVERY_S: Final = 5
_NO_REPORT: Final = (
    "The agent has not reported. Check the VM's route out, and run `forewarn-agent check` there."
)

Members = Mapping[str, MemberView]


def members_of(control: ControlClient) -> dict[str, MemberView]:
    return {
        each.vm.vm_id.lower(): each for each in parsed(list[MemberView], control.get("members"))
    }


def why_not_in(vm: Resource, version: str, member: MemberView | None) -> str:
    """Empty once the VM has this version, reads its events and counts as available."""
    if vm.installed and not vm.has_run(version):
        return "Azure has not installed the new version."
    if member is None or member.silent:
        return _NO_REPORT
    if not member.feed_ok:
        return "The agent cannot read Scheduled Events. Azure may take five minutes to start them."
    if member.standing is Standing.JOINING or not member.healthy or member.phase == Phase.REJOINING:
        return "The agent reports, but `health` or `ready` fails. Run `forewarn-agent check` there."
    return ""


class Reports:
    def __init__(self, arm: Arm, control: ControlClient, wait_s: float, before: Members) -> None:
        self._arm = arm
        self._control = control
        self._wait_s = wait_s
        self._before = before

    def soundest(self, versions: Mapping[Resource, str]) -> Resource:
        members = members_of(self._control)
        return min(
            versions, key=lambda vm: bool(why_not_in(vm, versions[vm], members.get(vm.vm_id)))
        )

    def await_new_agent(self, vm: Resource, version: str) -> None:
        """What the control plane knows of the VM may still be the word of the agent before."""
        self.await_agents({vm: version})
        if vm.vm_id in self._before and (old := members_of(self._control).get(vm.vm_id)):

            def why_not(vm: Resource, members: Members) -> str:
                member = members.get(vm.vm_id)
                return "" if member and member.last_heard > old.last_heard else _NO_REPORT

            self._await([vm], why_not)
            self.await_agents({vm: version})

    def await_agents(self, versions: Mapping[Resource, str]) -> None:
        """Each VM was read after its change had finished."""
        latest = {vm.vm_id: vm for vm in versions}

        def why_not(vm: Resource, members: Members) -> str:
            now, version = latest[vm.vm_id], versions[vm]
            if now.installed and not now.has_run(version):
                now = latest[vm.vm_id] = self._arm.read(vm.id)
            return why_not_in(now, version, members.get(vm.vm_id))

        failed = {vm: vm.installed.failure for vm in versions if vm.installed}
        if problems := _sentences({vm: explain_failure(f) for vm, f in failed.items() if f}):
            raise Failure(f"The agent could not be installed.\n{problems}")
        self._await(versions, why_not)

    def await_retirement(self, vms: Collection[Resource]) -> list[Resource]:
        """Returns those that were silent, and so cannot retire."""
        silent = {}

        def why_not(vm: Resource, members: Members) -> str:
            member = members.get(vm.vm_id)
            silent[vm] = bool(member and member.silent)
            if member is None or member.silent:
                return ""
            return (
                "It has not retired. If its agent still runs, enroll it and unenroll it again. "
                "If not, run `forewarn forget`."
            )

        self._await(vms, why_not)
        return [vm for vm in vms if silent.get(vm)]

    def _await(
        self, vms: Collection[Resource], why_not: Callable[[Resource, Members], str]
    ) -> None:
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
                    raise Failure(f"Gave up after {waited}.\n{_sentences(pending)}")
            time.sleep(LOOK_EVERY_S if pending else 0)

    def _is_still_there(self, vm: Resource) -> bool:
        """The set may have scaled in meanwhile."""
        with suppress(Gone):
            return self._arm.read(vm.id).vm_id == vm.vm_id
        return False


def _sentences(reasons: Mapping[Resource, str]) -> str:
    names = defaultdict(list)
    for vm, reason in reasons.items():
        names[reason].append(vm.name)
    return "\n".join(f"{listed(each)}: {reason}" for reason, each in names.items())
