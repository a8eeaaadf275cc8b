"""Whether each running VM has an agent that works."""

import re
from collections.abc import Iterator
from typing import Final

from forewarn_cli.scaleset.findings import Finding, Severity, az_run
from forewarn_cli.scaleset.subject import Subject, names
from forewarn_contract.wording import counted, listed
from forewarn_protocol import __version__
from forewarn_protocol.lead import MAX_DRAIN_LEAD_S, lead_problem

# A younger VM may still be booting.
NEW_VM_GRACE_S: Final = 600
_LINUX_CHECK: Final = "forewarn-agent check"
# The installer does not change PATH.
_WINDOWS_CHECK: Final = r"& $env:ProgramFiles\Forewarn\forewarn-agent.cmd check"


def check_agents(subject: Subject, now: float) -> list[Finding]:
    return [*_missing_agents(subject, now), *_agent_faults(subject)]


def _missing_agents(subject: Subject, now: float) -> Iterator[Finding]:
    missing = [
        vm
        for vm in subject.unit.vms
        if vm.running
        and not (vm.time_created and now - vm.time_created.timestamp() < NEW_VM_GRACE_S)
        and not ((agent := subject.agent(vm)) and agent.live)
    ]
    if not missing:
        return
    message = f"No live agent on {counted(len(missing), 'running VM')}: {names(missing)}."
    polled = {vm.zone for vm, _ in subject.live_agents()}
    if polled and (blind := {vm.zone for vm in missing if vm.zone} - polled):
        message += f" No agent polls in zone {listed(blind)}."
    yield subject.finding(
        "no_live_agent",
        Severity.SERIOUS,
        vms=missing,
        message=message,
        consequence="Azure interrupts these VMs without a drain, and no event that names one of "
        "them is approved.",
        fix="Restart the agent. If it is not installed, run `forewarn enroll`.",
        commands=list(
            az_run(
                missing,
                linux=f"systemctl restart forewarn-agent; {_LINUX_CHECK}",
                windows=f"Start-ScheduledTask 'Forewarn agent'; {_WINDOWS_CHECK}",
            )
        ),
    )


def _agent_faults(subject: Subject) -> Iterator[Finding]:
    agents = subject.live_agents()
    if blind := [vm for vm, agent in agents if not agent.feed_ok]:
        yield subject.finding(
            "feed_failing",
            Severity.SERIOUS,
            vms=blind,
            message=f"The agent cannot read the Scheduled Events feed on {names(blind)}.",
            consequence="The agent sees no event, whatever notifications are on.",
            fix="The agent's own check names the cause. A first request can take two minutes.",
            commands=list(az_run(blind, linux=_LINUX_CHECK, windows=_WINDOWS_CHECK)),
        )
    leads = [(vm, agent.facts.drain_lead_s) for vm, agent in agents if not agent.facts.observe]
    if early := [vm for vm, lead_s in leads if lead_problem(lead_s)]:
        yield subject.finding(
            "lead_too_long",
            Severity.SERIOUS,
            vms=early,
            message=f"drain_lead_s is so long that it leaves no time for turns on {names(early)}.",
            consequence=lead_problem(max(lead_s for _, lead_s in leads)),
            fix=f"Set drain_lead_s to {MAX_DRAIN_LEAD_S} or less in the agent's config, "
            "and restart the agent.",
        )
    if old := [pair for pair in agents if _release(pair[1].facts.version) < _release(__version__)]:
        versions = listed(agent.facts.version for _, agent in old)
        yield subject.finding(
            "old_agent",
            Severity.NOTE,
            vms=[vm for vm, _ in old],
            message=f"Agent {versions} runs on {counted(len(old), 'VM')}, and this command is "
            f"{__version__}.",
            consequence="Old agents keep working, without the fixes made since.",
            fix="Run `forewarn enroll` again, or bake an image with the current agent.",
            bicep="storageProfile: { imageReference: { id: newImageId } }",
        )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", version)[:3]]
