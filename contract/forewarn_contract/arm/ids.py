"""The resource ids of VMs and their sets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Final, Self

from forewarn_protocol.sync import GROUP_TAG

# Azure's naming rules. None admits "/", "%", "?" or "..", so a parsed id is safe in a URL.
GUID: Final = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_RESOURCE_GROUP: Final = r"[-\w.()]{0,89}[-\w()]"
_NAME: Final = r"\w[-\w.]{0,79}"
_COMPUTE_ID: Final = re.compile(
    rf"/subscriptions/({GUID})/resourceGroups/({_RESOURCE_GROUP})/providers/Microsoft\.Compute/"
    rf"(?:virtualMachines/(?P<VM>{_NAME})|availabilitySets/(?P<AVAILABILITY_SET>{_NAME})"
    rf"|virtualMachineScaleSets/(?P<SCALE_SET>{_NAME})(?:/virtualMachines/(?P<instance>{_NAME}))?)",
    re.IGNORECASE,
)


class Kind(StrEnum):
    VM = "virtualMachines"
    AVAILABILITY_SET = "availabilitySets"
    SCALE_SET = "virtualMachineScaleSets"


@dataclass(frozen=True)
class ComputeId:
    """A VM, an availability set, a scale set or one of its instances. Compare them by `key`."""

    subscription: str
    resource_group: str
    kind: Kind
    name: str
    # Within a scale set: the instance id of a Uniform set, or the VM's name in a Flexible one.
    instance: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _COMPUTE_ID.fullmatch(text)
        if not match:
            raise ValueError(
                f"{text[:200]!r} is not the resource id of a VM, scale set or availability set"
            )
        kind = next(kind for kind in Kind if match[kind.name])
        return cls(match[1].lower(), match[2], kind, match[kind.name], match["instance"] or "")

    def __str__(self) -> str:
        path = (
            f"/subscriptions/{self.subscription}/resourceGroups/{self.resource_group}"
            f"/providers/Microsoft.Compute/{self.kind}/{self.name}"
        )
        return f"{path}/virtualMachines/{self.instance}" if self.instance else path

    @property
    def key(self) -> str:
        return str(self).lower()

    @property
    def is_vm(self) -> bool:
        return self.kind is Kind.VM or bool(self.instance)

    @property
    def parent(self) -> Self:
        """The scale set of an instance. Anything else is its own parent."""
        return replace(self, instance="")

    @property
    def group(self) -> str:
        """The group's name, where no tag gives another."""
        return f"{self.resource_group}/{self.name}".lower()

    def group_given(self, tags: Mapping[str, Any]) -> str:
        """The group's name, for a resource with these tags. Azure ignores their letter case."""
        tagged = {name.lower(): value for name, value in tags.items()}.get(GROUP_TAG)
        return str(tagged or "").strip().lower() or self.group
