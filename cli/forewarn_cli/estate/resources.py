"""What enrolment reads in ARM's documents. They are kept whole, to write back what is not ours."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

from forewarn_contract.arm.ids import ComputeId, Kind

Document = Mapping[str, Any]

# By Azure's name for each OS.
APPLICATIONS: Final = {"Linux": "forewarn-linux", "Windows": "forewarn-windows"}
IDENTITY_PREFIX: Final = "forewarn-agent-"
# The digest tells ours from one that a team has named for Forewarn.
_OUR_IDENTITY: Final = re.compile(rf"{IDENTITY_PREFIX}.*-[0-9a-f]{{8}}", re.IGNORECASE)
# Its value is the format's number, and a word for each setting that enrolment added.
RECORD_TAG: Final = "forewarn-enrolled"


def at(document: Any, *path: str) -> Any:
    for name in path:
        document = document.get(name) if isinstance(document, Mapping) else None
    return document


def last_part(resource_id: str) -> str:
    return resource_id.rpartition("/")[2]


def is_our_application(entry: Document) -> bool:
    reference = entry["packageReferenceId"].lower()
    return any(f"/applications/{name}/versions/" in reference for name in APPLICATIONS.values())


@dataclass(frozen=True)
class Installed:
    """What the VM last told Azure of our application."""

    version: str
    # Such as `Install FAILED ... exit status=1`. Empty after a success.
    failure: str


@dataclass(frozen=True, eq=False)
class Resource:
    """A scale set, an availability set, a VM or a Uniform set's instance."""

    document: Document

    @cached_property
    def id(self) -> ComputeId:
        return ComputeId.parse(self.document["id"])

    @property
    def name(self) -> str:
        return str(self.document["name"])

    @property
    def location(self) -> str:
        return str(self.document["location"])

    @property
    def tags(self) -> Mapping[str, str]:
        return self.document.get("tags") or {}

    def tag(self, name: str) -> str:
        return next((value for key, value in self.tags.items() if key.lower() == name), "")

    def setting(self, *path: str) -> Any:
        return at(self.document, "properties", *path)

    @property
    def is_scale_set(self) -> bool:
        return self.id.kind is Kind.SCALE_SET and not self.id.is_vm

    @property
    def profile(self) -> Document:
        """A VM's settings, or those that a scale set gives to new VMs. Some sets have none."""
        return (self.setting() if self.id.is_vm else self.setting("virtualMachineProfile")) or {}

    @property
    def os(self) -> str:
        guess = "Windows" if at(self.profile, "osProfile", "windowsConfiguration") else "Linux"
        return at(self.profile, "storageProfile", "osDisk", "osType") or guess

    @property
    def size(self) -> str:
        return at(self.document, "sku", "name") or self.setting("hardwareProfile", "vmSize") or ""

    @property
    def applications(self) -> Sequence[Document]:
        return at(self.profile, "applicationProfile", "galleryApplications") or ()

    @property
    def version(self) -> str:
        """The id of the version of our application that it names."""
        ours = filter(is_our_application, self.applications)
        return next((each["packageReferenceId"] for each in ours), "")

    @property
    def identities(self) -> Mapping[str, Document]:
        """User-assigned, by id."""
        return at(self.document, "identity", "userAssignedIdentities") or {}

    @property
    def has_system_identity(self) -> bool:
        return "systemassigned" in (at(self.document, "identity", "type") or "").lower()

    @property
    def our_identity(self) -> str:
        ours = (each for each in self.identities if _OUR_IDENTITY.fullmatch(last_part(each)))
        return next(ours, "")

    @property
    def approves_own_restarts(self) -> bool:
        policy = self.setting("scheduledEventsPolicy", "userInitiatedReboot")
        return bool(at(policy, "automaticallyApprove"))

    @property
    def vm_id(self) -> str:
        return str(self.setting("vmId") or "").lower()

    @property
    def _codes(self) -> list[str]:
        return [each.get("code", "") for each in self.setting("instanceView", "statuses") or ()]

    @property
    def running(self) -> bool:
        return "PowerState/running" in self._codes

    @property
    def last_failure(self) -> str:
        """Azure's code, if its last change to the VM failed."""
        failed = (each for each in self._codes if each.startswith("ProvisioningState/failed"))
        return last_part(next(failed, ""))

    @property
    def behind(self) -> bool:
        """Only a Uniform set's instance can be."""
        return bool(self.id.instance) and not self.setting("latestModelApplied")

    @cached_property
    def installed(self) -> Installed | None:
        """None too if the status cannot be read: Microsoft shows its layout only in an example."""
        for extension in self.setting("instanceView", "extensions") or ():
            if extension.get("name") != "VMAppExtension":
                continue
            try:
                message = extension["statuses"][0]["message"]
                for each in json.loads(message[message.index("{") :])["CurrentState"]:
                    if each["applicationName"].lower() in APPLICATIONS.values():
                        failed = "fail" in each["result"].lower()
                        return Installed(each["version"], each["result"] if failed else "")
            except (LookupError, TypeError, ValueError):
                continue
        return None

    def has_run(self, version: str) -> bool:
        return self.installed is not None and self.installed.version == last_part(version)


@dataclass(frozen=True, eq=False)
class Target:
    """A scale set, an availability set or a lone VM, with its VMs."""

    owner: Resource
    vms: Sequence[Resource]

    @property
    def name(self) -> str:
        return f"{self.owner.id.resource_group}/{self.owner.name}"

    @property
    def group(self) -> str:
        return self.owner.id.group_given(self.owner.tags)

    @property
    def uniform(self) -> bool:
        return self.owner.is_scale_set and self.owner.setting("orchestrationMode") != "Flexible"

    def holder_of(self, vm: Resource) -> Resource:
        """The resource that names this VM's application and identity."""
        return self.owner if self.uniform else vm

    @property
    def resources(self) -> Sequence[Resource]:
        """Those that enrolment writes to. A Uniform set's instances take all from their set."""
        if self.uniform or self.owner.id.is_vm:
            return [self.owner]
        return [self.owner, *self.vms]
