"""Which changes are sure to restart no VM. Pure.

Microsoft lists the changes to a scale set's model that restart or reimage an instance, and ours
are not among them. But an instance takes the whole model, with whatever else was pending for it.
"""

import hashlib
import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, Self

from forewarn_cli.estate.resources import Resource, Target, at, is_our_application

_ROLLS_OUT: Final = {
    "Automatic": "may take all of its VMs down at once for a change to its model",
    "Rolling": "rolls out a change to its model by itself, and may restart or replace its VMs",
}
# The parts of a set's properties, beside its profile, that reach its instances.
_MODEL_SETTINGS: Final = (
    "additionalCapabilities",
    "hostGroup",
    "platformFaultDomainCount",
    "proximityPlacementGroup",
    "skuProfile",
)


@dataclass(frozen=True)
class Rollout:
    """Saved before a Uniform set's model is changed, since Azure does not say why one is behind."""

    # The `fingerprint` of the model.
    model: str = ""
    # The `vm_id` of each instance that had that model.
    vms: Collection[str] = ()

    def encode(self) -> bytes:
        return json.dumps({"format": 1, "model": self.model, "vms": list(self.vms)}).encode()

    @classmethod
    def decode(cls, content: bytes) -> Self:
        """One that cannot be read vouches for no instance."""
        with suppress(ValueError):
            match json.loads(content):
                case {"format": 1, "model": str(model), "vms": list(vms)}:
                    return cls(model, vms)
        return cls()


def fingerprint(scale_set: Resource) -> str:
    """Of the model, less what enrolment changes in it."""
    profile = dict(scale_set.profile)
    for name in ("scheduledEventsProfile", "timeCreated"):
        profile.pop(name, None)
    profile["applicationProfile"] = [a for a in scale_set.applications if not is_our_application(a)]
    # Azure adds this extension for the first application.
    profile["extensionProfile"] = [
        each
        for each in at(profile, "extensionProfile", "extensions") or ()
        if each.get("name") != "VMAppExtension"
    ]
    envelope = [scale_set.size, *map(scale_set.document.get, ("plan", "zones"))]
    model = [profile, envelope, *map(scale_set.setting, _MODEL_SETTINGS)]
    return hashlib.sha256(json.dumps(model, sort_keys=True).encode()).hexdigest()


def why_not_write(resource: Resource) -> str:
    """Empty if the resource may be changed."""
    mode = resource.setting("upgradePolicy", "mode") or "Manual"
    if mode == "Manual":
        return ""
    where = f"--resource-group {resource.id.resource_group} --name {resource.name}"
    return (
        f"{resource.name} has the {mode} upgrade policy, so it "
        f"{_ROLLS_OUT.get(mode, 'may restart its VMs for a change to its model')}. "
        f"Run `az vmss update {where} --set upgradePolicy.mode=Manual`, and then this again. "
        "When you set it back, Azure updates each VM that is behind the model."
    )


def up_to_date(target: Target, saved: Rollout) -> Rollout:
    """The instances that lack nothing of the model but what enrolment has changed."""
    model = fingerprint(target.owner)
    known = saved.vms if saved.model == model else ()
    return Rollout(model, [vm.vm_id for vm in target.vms if not vm.behind or vm.vm_id in known])


def why_left_alone(target: Target, vm: Resource, rollout: Rollout) -> str:
    """Empty if the VM may be changed. `rollout` comes from `up_to_date`."""
    if not vm.running:
        return "not running"
    if vm.setting("osProfile", "allowExtensionOperations") is False:
        return "closed to extensions, which VM Applications need"
    if vm.last_failure and not vm.last_failure.startswith("VMExtension"):
        return f"failed its last change ({vm.last_failure}), and a write would try that again"
    if not target.uniform:
        return ""
    if vm.setting("protectionPolicy", "protectFromScaleSetActions"):
        return "protected from scale-set actions"
    if vm.setting("modelDefinitionApplied") == "VirtualMachine":
        return "changed apart from the set, and its model would undo that"
    if vm.vm_id not in rollout.vms:
        return "behind the set's model, whose other changes may restart or reimage a VM"
    return ""
