"""The PATCH that brings one resource to a goal, and keeps all else that it has. Pure."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from forewarn_cli.estate.resources import RECORD_TAG, Resource, at, is_our_application, last_part
from forewarn_cli.failures import Failure
from forewarn_protocol.sync import GROUP_TAG

RECORD_FORMAT: Final = "1"
GROUP: Final = "group"
TERMINATE: Final = "terminate"
OS_IMAGE: Final = "os-image"
NOTICES: Final = {
    TERMINATE: "terminateNotificationProfile",
    OS_IMAGE: "osImageNotificationProfile",
}


@dataclass(frozen=True, kw_only=True)
class Goal:
    """None leaves a part as it is. An empty value takes back what enrolment added there."""

    version: str | None = None
    identity: str | None = None
    # Minutes, by a key of NOTICES. One that is on is only lengthened, and only if ours.
    notices: Mapping[str, int] | None = None
    group: str | None = None
    # False takes off the record, and the group's tag if enrolment added that.
    enrolled: bool = True


@dataclass
class Patch:
    body: dict[str, Any] = field(default_factory=dict)
    # Each change, in words.
    changes: list[str] = field(default_factory=list)


def added(resource: Resource) -> set[str]:
    """The settings that enrolment turned on here."""
    number, *words = resource.tag(RECORD_TAG).split() or [RECORD_FORMAT]
    if number != RECORD_FORMAT:
        raise Failure(
            f"This command cannot read the {RECORD_TAG} tag of {resource.name}. "
            "Use the version of Forewarn that enrolled it."
        )
    return set(words)


def has_notice(resource: Resource, notice: str) -> bool:
    return bool(at(resource.profile, "scheduledEventsProfile", NOTICES[notice], "enable"))


def _minutes(resource: Resource, notice: str) -> float:
    timeout = at(resource.profile, "scheduledEventsProfile", NOTICES[notice], "notBeforeTimeout")
    found = re.fullmatch(r"PT(\d+)M", timeout or "")
    return int(found[1]) if found else math.inf


def patch_for(resource: Resource, goal: Goal) -> Patch:
    patch, record = Patch(), added(resource)
    profile = {
        **_application(resource, goal, patch),
        **_notices(resource, goal, record, patch),
    }
    if profile:
        in_set = {"virtualMachineProfile": profile}
        patch.body["properties"] = in_set if resource.is_scale_set else profile
    _identity(resource, goal, patch)
    _tags(resource, goal, record, patch)
    return patch


def _application(resource: Resource, goal: Goal, patch: Patch) -> dict[str, Any]:
    # Azure keeps a change that it failed to carry out, so the VM may have what it no longer names.
    lingers = not goal.version and resource.last_failure and resource.installed
    if goal.version is None or (goal.version.lower() == resource.version.lower() and not lingers):
        return {}
    entries = [each for each in resource.applications if not is_our_application(each)]
    if goal.version:
        # A VM whose agent fails to install must still be able to join its set.
        entries.append(
            {"packageReferenceId": goal.version, "treatFailureAsDeploymentFailure": False}
        )
        what = "replace the agent and its config" if resource.version else "install the agent"
        patch.changes.append(what)
    else:
        patch.changes.append("retire and remove the agent")
    return {"applicationProfile": {"galleryApplications": entries}}


def _notices(resource: Resource, goal: Goal, record: set[str], patch: Patch) -> dict[str, Any]:
    if goal.notices is None:
        return {}
    changed: dict[str, Any] = {}
    for notice, key in NOTICES.items():
        if minutes := goal.notices.get(notice):
            is_short = notice in record and _minutes(resource, notice) < minutes
            if is_short or not has_notice(resource, notice):
                changed[key] = {"enable": True, "notBeforeTimeout": f"PT{minutes}M"}
                patch.changes.append(f"turn on {notice} notification ({minutes} min)")
                record.add(notice)
        elif notice in record:
            changed[key] = {"enable": False}
            patch.changes.append(f"turn off {notice} notification")
            record.remove(notice)
    held = resource.profile.get("scheduledEventsProfile") or {}
    return {"scheduledEventsProfile": {**held, **changed}} if changed else {}


def _identity(resource: Resource, goal: Goal, patch: Patch) -> None:
    # ARM merges this map, and null takes an entry out.
    entries: dict[str, Any]
    if goal.identity and goal.identity.lower() not in map(str.lower, resource.identities):
        entries = {each: {} for each in (*resource.identities, goal.identity)}
        patch.changes.append(f"attach the identity {last_part(goal.identity)}")
    elif goal.identity == "" and (ours := resource.our_identity):
        entries = {ours: None} if len(resource.identities) > 1 else {}
        patch.changes.append(f"detach the identity {last_part(ours)}")
    else:
        return
    kinds = ["SystemAssigned"] * resource.has_system_identity + ["UserAssigned"] * bool(entries)
    listed = {"userAssignedIdentities": entries} if entries else {}
    patch.body["identity"] = {"type": ", ".join(kinds) or "None", **listed}


def _tags(resource: Resource, goal: Goal, record: set[str], patch: Patch) -> None:
    wanted = {}
    if goal.group and goal.group != resource.tag(GROUP_TAG).strip().lower():
        wanted[GROUP_TAG] = goal.group
        patch.changes.append(f"set the tag {GROUP_TAG} to {goal.group}")
        record.add(GROUP)
    elif not goal.enrolled and GROUP in record:
        wanted[GROUP_TAG] = ""
        patch.changes.append(f"remove the tag {GROUP_TAG}")
    before = resource.tag(RECORD_TAG)
    after = " ".join([RECORD_FORMAT, *sorted(record)]) if goal.enrolled else ""
    if after != before and (patch.changes or not after):
        wanted[RECORD_TAG] = after
        if not (before and after):
            patch.changes.append(f"{'add' if after else 'remove'} the tag {RECORD_TAG}")
    if wanted:
        # ARM replaces the tags as a whole.
        kept = {name: value for name, value in resource.tags.items() if name.lower() not in wanted}
        patch.body["tags"] = kept | {name: value for name, value in wanted.items() if value}
