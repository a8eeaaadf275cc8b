"""Whether Azure's own settings give a drain its chance."""

import math
import shlex
from collections.abc import Iterator
from typing import Any, Final

from forewarn_cli.scaleset.findings import Finding, Severity, az, az_resume
from forewarn_cli.scaleset.subject import Subject, names
from forewarn_cli.subscription.resources import MANUAL, Profile, ScaleSet, offers_os_image_notice
from forewarn_contract.protection import Level
from forewarn_contract.wording import listed
from forewarn_protocol.clock import format_duration
from forewarn_protocol.lead import MAX_DRAIN_LEAD_S

MIN_TERMINATE_NOTICE_MINUTES: Final = 5


def check_settings(subject: Subject) -> Iterator[Finding]:
    yield from _auto_approval(subject)
    owner = subject.unit.owner
    if isinstance(owner, ScaleSet) and (profile := owner.virtual_machine_profile):
        yield from _terminate_notice(subject, owner, profile)
        yield from _os_image_notice(subject, owner, profile)
        yield from _half_way(subject, owner)
        yield from _all_protected(subject, owner)


def _terminate_notice(subject: Subject, scale_set: ScaleSet, profile: Profile) -> Iterator[Finding]:
    if profile.spot:
        if profile.terminate.enable:
            yield subject.finding(
                "terminate_on_spot",
                Severity.WARNING,
                message="Terminate notification is set on Spot instances, which do not support it.",
                consequence="Scale-in gives no notice. An eviction gives 30 s at best.",
                fix="Turn it off, and make the drain hook fit a Preempt.",
                commands=[az("update", scale_set, "--enable-terminate-notification", "false")],
            )
        return
    lead_s = max((agent.facts.drain_lead_s for _, agent in subject.live_agents()), default=0)
    # A longer `drain_lead_s` has a finding of its own, and is to be lowered.
    lead_s = min(lead_s, MAX_DRAIN_LEAD_S)
    notice_s = profile.terminate.not_before_timeout.total_seconds()
    if not profile.terminate.enable:
        yield subject.finding(
            "terminate_off",
            Severity.SERIOUS,
            message="Terminate notification is off.",
            consequence="Scale-in deletes instances at once, with no drain.",
            **_give_notice(scale_set, lead_s),
        )
    elif notice_s < lead_s:
        yield subject.finding(
            "terminate_too_short",
            Severity.SERIOUS,
            message=f"Terminate notification gives {format_duration(notice_s)}, "
            f"and the agents' drain_lead_s needs {format_duration(lead_s)}.",
            consequence="An instance can be deleted in the middle of its drain.",
            **_give_notice(scale_set, lead_s),
        )
    else:
        yield from _notice_not_applied(subject, scale_set, profile)


def _notice_not_applied(
    subject: Subject, scale_set: ScaleSet, profile: Profile
) -> Iterator[Finding]:
    # Scale-in spares a protected instance, and applying the model to one could restart it.
    vms = [vm for vm in subject.unit.vms if vm.running and vm.protection is Level.NONE]
    severity = Severity.WARNING
    fix = "Apply the model, one instance at a time. Its other changes may restart an instance."
    if scale_set.flexible:
        stale = [vm for vm in vms if not vm.profile.terminate.covers(profile.terminate)]
        message = f"The set's terminate notification does not show on {names(stale)}."
        fix += " Leave out any that is protected."
        if not any(vm.profile.terminate.enable for vm in subject.unit.vms):
            # Azure does not promise to show it on a VM, so this alone proves nothing.
            severity = Severity.NOTE
            message += " That matters only if they were created before it was turned on."
    else:
        stale = [vm for vm in vms if vm.behind]
        message = f"The set's latest model is not applied to {names(stale)}."
    if stale:
        yield subject.finding(
            "terminate_not_applied",
            severity,
            vms=stale,
            message=message,
            consequence="An instance whose model predates the notification is deleted undrained.",
            fix=fix,
            commands=[
                az("update-instances", scale_set, "--instance-ids", vm.instance_id or vm.name)
                for vm in stale
            ],
        )


def _give_notice(scale_set: ScaleSet, lead_s: float) -> dict[str, Any]:
    minutes = max(math.ceil(lead_s / 60), MIN_TERMINATE_NOTICE_MINUTES)
    fix = f"Give {minutes} minutes' notice, then run the doctor again for instances that lack it."
    enable = ["--enable-terminate-notification", "true", "--terminate-notification-time"]
    return {
        "fix": fix,
        "commands": [az("update", scale_set, *enable, str(minutes))],
        "bicep": _notification_bicep("terminate", minutes),
    }


def _notification_bicep(kind: str, minutes: int) -> str:
    return f"{kind}NotificationProfile: {{ enable: true, notBeforeTimeout: 'PT{minutes}M' }}"


def _os_image_notice(subject: Subject, scale_set: ScaleSet, profile: Profile) -> Iterator[Finding]:
    if not profile.os_image.enable and offers_os_image_notice(scale_set.sizes):
        yield subject.finding(
            "os_image_off",
            Severity.WARNING,
            message="OS-image notification is off.",
            consequence="An OS upgrade or reimage takes instances down with no drain.",
            fix="Turn it on.",
            commands=[az("update", scale_set, "--enable-osimage-notification", "true")],
            bicep=_notification_bicep("osImage", 15),
        )


def _auto_approval(subject: Subject) -> Iterator[Finding]:
    owner = subject.unit.owner
    approved = {"reboot": owner.approves_reboots, "redeploy": owner.approves_redeploys}
    if actions := [action for action, on in approved.items() if on]:
        off = (word for a in actions for word in (f"--enable-user-{a}-scheduled-events", "false"))
        yield subject.finding(
            "auto_approved",
            Severity.SERIOUS,
            message=f"Azure approves each user {listed(actions)} by itself.",
            consequence="The event starts at once, with no drain and no regard for the budget.",
            fix="Turn automatic approval off.",
            commands=[az("update", owner, *off)],
            bicep=", ".join(
                f"userInitiated{action.title()}: {{ automaticallyApprove: false }}"
                for action in actions
            ),
        )


def _half_way(subject: Subject, scale_set: ScaleSet) -> Iterator[Finding]:
    if scale_set.is_paused and scale_set.upgrade_policy.mode == MANUAL:
        mode = scale_set.usual_policy.mode
        yield subject.finding(
            "left_in_manual",
            Severity.SERIOUS,
            message=f"`enroll` or `unenroll` has set the upgrade policy to {MANUAL}, "
            f"and has not put {mode} back.",
            consequence="Your own changes to the set's model reach no running VM.",
            fix="Unless that command is still running, run the same `forewarn enroll` or "
            f"`unenroll` again. The command below puts {mode} back at once, and Azure then "
            "upgrades, and may restart or replace, each VM that is behind the model.",
            commands=[az_resume(scale_set)],
        )


def _all_protected(subject: Subject, scale_set: ScaleSet) -> Iterator[Finding]:
    if not subject.unit.all_protected:
        return
    vms = [vm for vm in subject.unit.vms if not vm.deleting]
    if idle := next((vm for vm in vms if vm.vm_id not in subject.fleet.leased), None):
        severity = Severity.WARNING
        fix = (
            f"Unprotect each instance that may go. The command below unprotects {idle.name}, so "
            "check that VM first."
        )
        # `az vmss update --instance-id` sends the whole instance back, which marks it customised.
        command = shlex.join(["forewarn", "unprotect", idle.id])
    else:
        severity = Severity.NOTE
        fix = "Each VM has a lease, so wait. The command below shows when the leases end."
        command = shlex.join(["forewarn", "status", f"--group={scale_set.group}"])
    yield subject.finding(
        "all_protected",
        severity,
        vms=vms,
        message="Every instance is protected from scale-in.",
        consequence="The set cannot shrink, and is billed in full until protection is lifted.",
        fix=fix,
        commands=[command],
    )
