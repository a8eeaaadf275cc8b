"""Which changes are sure to restart no VM. Pure.

Microsoft lists the changes to a scale set's model that restart or reimage an instance, and ours
are not among them. But an instance takes the whole model, with whatever else was pending for it.
And a set that upgrades itself may replace its VMs for any change, so such a set is changed in
Manual, and gets its policy back once Azure has nothing left to upgrade.
"""

import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, Self

from forewarn_cli.scaleset.findings import az
from forewarn_cli.subscription.resources import APPLICATION_EXTENSION, ScaleSet, Target, Vm, within
from forewarn_contract.protection import Level
from forewarn_contract.wording import listed

_AZURE_IS_ROLLING: Final = ("RollingForward", "RollingBack")
_AZURE_GAVE_UP: Final = ("Cancelled", "Faulted")
_PROTECTED: Final = "protected from scale-set actions"
_NOT_RUNNING: Final = "not running"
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
    """Saved before a set's model is changed, since Azure does not say why a VM is behind it."""

    # The `fingerprint` of the model.
    model: str = ""
    # The `vm_id` of each instance that had that model.
    vms: Collection[str] = ()

    def encode(self) -> bytes:
        return json.dumps({"format": 1, "model": self.model, "vms": list(self.vms)}).encode()

    @classmethod
    def decode(cls, content: bytes) -> Self:
        """If the content cannot be read, no instance counts as having had the model."""
        with suppress(ValueError):
            match json.loads(content):
                case {"format": 1, "model": str(model), "vms": list(vms)}:
                    return cls(model, vms)
        return cls()


def fingerprint(scale_set: ScaleSet) -> str:
    """Of the model, less what enrolment changes in it."""
    profile = dict(scale_set.whole.get("virtualMachineProfile", {}))
    for name in ("scheduledEventsProfile", "timeCreated"):
        profile.pop(name, None)
    profile["applicationProfile"] = scale_set.profile and scale_set.profile.their_applications
    extensions = within(profile, "extensionProfile", "extensions") or ()
    profile["extensionProfile"] = [e for e in extensions if e.get("name") != APPLICATION_EXTENSION]
    envelope = [scale_set.size, *map(scale_set.whole.get, ("plan", "zones"))]
    model = [profile, envelope, *map(scale_set.whole.get, _MODEL_SETTINGS)]
    return hashlib.sha256(json.dumps(model, sort_keys=True).encode()).hexdigest()


def up_to_date(target: Target, saved: Rollout) -> Rollout:
    """The VMs that lack nothing of the model but what enrolment has changed."""
    if not (scale_set := target.scale_set):
        return Rollout()
    model = fingerprint(scale_set)
    # A Flexible set's VM may not say that it is behind a change made during the spell in Manual.
    if scale_set.flexible and scale_set.is_paused and saved.model not in ("", model):
        return Rollout(model)
    known = saved.vms if saved.model == model else ()
    return Rollout(model, [vm.vm_id for vm in target.vms if not vm.behind or vm.vm_id in known])


def why_left_alone(target: Target, vm: Vm, rollout: Rollout) -> str:
    """Empty if the VM may be changed. `rollout` comes from `up_to_date`."""
    if target.takes_model and vm.protection is Level.SCALE_SET_ACTIONS:
        return _PROTECTED
    if not vm.running:
        return _NOT_RUNNING
    if not vm.profile.allows_extensions:
        return "does not allow extensions, which VM Applications need"
    if vm.last_failure and not vm.last_failure.startswith("VMExtension"):
        return f"failed its last change ({vm.last_failure}), and a write would try that again"
    if not (target.takes_model and target.scale_set):
        return ""
    if _is_customised(target.scale_set, vm):
        return "was changed separately from the set, and the set's model would undo that"
    if vm.vm_id not in rollout.vms:
        return "behind the set's model, whose other changes may restart or reimage a VM"
    return ""


def _is_customised(scale_set: ScaleSet, vm: Vm) -> bool:
    if not (scale_set.flexible and scale_set.profile):
        return vm.model_definition_applied == "VirtualMachine"
    # A Flexible set's VM is a resource of its own, so the two are compared.
    image = {key: str(value).lower() for key, value in vm.profile.image.items()}
    has_image = all(
        f"{image.get(key)}/".startswith(f"{value}/".lower())
        for key, value in scale_set.profile.image.items()
        if key != "exactVersion" and value != "latest"
    )
    has_size = (vm.size or "").lower() in map(str.lower, scale_set.sizes)
    return not (has_image and has_size and _their_parts(vm) == _their_parts(scale_set))


def _their_parts(resource: Vm | ScaleSet) -> set[str]:
    applications = resource.profile.their_applications if resource.profile else ()
    parts = {*resource.identities, *(each["packageReferenceId"] for each in applications)}
    return {each.lower() for each in parts - {resource.our_identity}}


def why_not_change(target: Target, rollout: Rollout) -> Iterator[str]:
    """What keeps a scale set's model from being changed now."""
    if not (scale_set := target.scale_set):
        return
    if target.azure_roll in _AZURE_IS_ROLLING:
        yield (
            f"Azure is rolling an upgrade through {target.name}. Wait until "
            f"`{az('rolling-upgrade get-latest', scale_set)}` shows that it has ended."
        )
        return
    if not target.upgrades_itself:
        return
    mode = scale_set.usual_policy.mode
    extensions = scale_set.profile.extensions if scale_set.profile else ()
    if any(each.type.startswith("ServiceFabric") for each in extensions):
        yield (
            f"{target.name} is a Service Fabric node type, whose upgrade policy must stay {mode}. "
            "Use --publish-only, and add the two ids to the cluster's own template."
        )
    elif scale_set.flexible and target.azure_roll in _AZURE_GAVE_UP:
        yield (
            f"Azure's last upgrade of {target.name} is {target.azure_roll}, and any change to the "
            "set would start it again. Finish that upgrade first."
        )
    elif exposed := at_azures_mercy(target, rollout):
        reasons = {
            why: listed(vm.name for vm in exposed if exposed[vm] == why) for why in exposed.values()
        }
        found = "; ".join(f"{names}: {why}" for why, names in reasons.items())
        yield (
            f"{target.name} has the {mode} upgrade policy, so Azure would go on to upgrade each VM "
            f"that Forewarn must leave alone, and might restart or replace it ({found}). "
            "Fix those VMs first, or run `forewarn protect VM --from scale-set-actions`."
        )


def at_azures_mercy(target: Target, rollout: Rollout) -> dict[Vm, str]:
    """VMs that are left alone, and that the set's usual policy might then restart or replace."""
    surges = target.scale_set and target.scale_set.usual_policy.surges
    harmless = ("", _PROTECTED) if surges else ("", _PROTECTED, _NOT_RUNNING)
    reasons = {vm: why_left_alone(target, vm, rollout) for vm in target.vms}
    return {vm: why for vm, why in reasons.items() if why not in harmless}
