"""The parts of ARM's documents that matter here. `az` prints the same ones, flattened."""

from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Final

from pydantic import AliasPath, AwareDatetime, BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from forewarn_contract.arm.ids import ComputeId
from forewarn_contract.protection import Level

# What Azure gives when notification is on and no time is set.
DEFAULT_TERMINATE_NOTICE: Final = timedelta(minutes=5)


def at(name: str, *within: str | int) -> Any:
    return Field(validation_alias=AliasPath(name, *within))


class Document(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, coerce_numbers_to_str=True, str_strip_whitespace=True
    )

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, document: Any) -> Any:
        if not isinstance(document, dict):
            return document
        nested = document.get("properties")
        fields = {**document, **nested} if isinstance(nested, dict) else document
        # Older versions of `az` print null for whatever is unset.
        return {name: value for name, value in fields.items() if value is not None}


class Reference(Document):
    id: str

    @property
    def key(self) -> str:
        return self.id.lower()


class InstanceStatus(Document):
    code: str = ""


class Notification(Document):
    enable: bool = False
    not_before_timeout: timedelta = DEFAULT_TERMINATE_NOTICE

    def covers(self, other: "Notification") -> bool:
        return self.enable and self.not_before_timeout >= other.not_before_timeout


class Compute(Document):
    id: str = ""
    name: str = Field(min_length=1)
    tags: dict[str, Any] = {}
    # User-assigned, by the identity's ARM id.
    identities: Annotated[dict[str, Any] | None, at("identity", "userAssignedIdentities")] = None
    approves_reboots: Annotated[
        bool | None, at("scheduledEventsPolicy", "userInitiatedReboot", "automaticallyApprove")
    ] = None
    approves_redeploys: Annotated[
        bool | None, at("scheduledEventsPolicy", "userInitiatedRedeploy", "automaticallyApprove")
    ] = None

    @cached_property
    def compute_id(self) -> ComputeId:
        return ComputeId.parse(self.id)

    @property
    def group(self) -> str:
        """The group of the VMs that this set, or lone VM, stands for."""
        return self.compute_id.group_given(self.tags)


class Vm(Compute):
    """A VM, or an instance of a scale set."""

    vm_id: str = ""
    instance_id: str = ""
    zones: list[str] = []
    time_created: AwareDatetime | None = None
    provisioning_state: str = ""
    # Only a Uniform set's instance has the first, and only a Flexible set's VM the second.
    latest_model_applied: bool = True
    terminate: Annotated[
        Notification | None, at("scheduledEventsProfile", "terminateNotificationProfile")
    ] = None
    protection_policy: dict[str, bool | None] = {}
    os_type: Annotated[str | None, at("storageProfile", "osDisk", "osType")] = None
    fault_domain: Annotated[int | None, at("instanceView", "platformFaultDomain")] = None
    statuses: Annotated[list[InstanceStatus] | None, at("instanceView", "statuses")] = None
    nics: Annotated[list[Reference] | None, at("networkProfile", "networkInterfaces")] = None
    availability_set: Reference | None = None
    virtual_machine_scale_set: Reference | None = None

    @property
    def zone(self) -> str:
        return self.zones[0] if self.zones else ""

    @property
    def protection(self) -> Level:
        return Level.of(self.protection_policy)

    @property
    def deleting(self) -> bool:
        return self.provisioning_state == "Deleting"

    @property
    def running(self) -> bool:
        codes = (status.code for status in self.statuses or ())
        return "PowerState/running" in codes and not self.deleting


class Extension(Document):
    type: str = ""
    settings: Any = None


class Profile(Document):
    """A scale set's model for its VMs."""

    priority: str = ""
    terminate: Annotated[
        Notification, at("scheduledEventsProfile", "terminateNotificationProfile")
    ] = Notification()
    os_image: Annotated[
        Notification, at("scheduledEventsProfile", "osImageNotificationProfile")
    ] = Notification()
    health_probe: Annotated[Reference | None, at("networkProfile", "healthProbe")] = None
    extensions: Annotated[list[Extension], at("extensionProfile", "extensions")] = []


class ScaleSet(Compute):
    orchestration_mode: str = "Uniform"
    size: Annotated[str, at("sku", "name")] = ""
    rule: Annotated[str, at("scaleInPolicy", "rules", 0)] = "Default"
    unhealthy_first: Annotated[bool, at("scaleInPolicy", "prioritizeUnhealthyVMs")] = False
    repairs: Annotated[bool, at("automaticRepairsPolicy", "enabled")] = False
    # None in a Flexible set that only holds VMs attached by hand, and so never scales in.
    virtual_machine_profile: Profile | None = None

    @property
    def flexible(self) -> bool:
        return self.orchestration_mode == "Flexible"
