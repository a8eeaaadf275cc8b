"""A VM's identity, and how `/metadata/instance` describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from string import ascii_uppercase, digits
from typing import Any, Final, Self
from uuid import NAMESPACE_URL, uuid4, uuid5

_BASE_36: Final = digits + ascii_uppercase
SUBSCRIPTION_ID: Final = "5b1f7c1e-0000-4000-8000-000000000001"
NEWEST_API_VERSIONS: Final = ("2025-04-07", "2024-07-17", "2023-11-15")
API_VERSIONS: Final = (
    *NEWEST_API_VERSIONS,
    *("2023-07-01", "2021-12-13", "2021-11-15", "2021-11-01", "2021-10-01", "2021-05-01"),
    *("2021-03-01", "2021-02-01", "2021-01-01", "2020-12-01", "2020-10-01", "2020-09-01"),
    *("2020-07-15", "2020-06-01", "2019-11-01", "2019-08-15", "2019-08-01", "2019-06-04"),
    *("2019-06-01", "2019-04-30", "2019-03-11", "2019-02-01", "2018-10-01", "2018-04-02"),
    *("2018-02-01", "2017-12-01", "2017-10-01", "2017-08-01", "2017-04-02", "2017-03-01"),
)


@dataclass(frozen=True)
class Vm:
    """A lone VM, or with `scale_set` a member of a Flexible set. See also `uniform`."""

    name: str
    resource_group: str = "rg"
    subscription_id: str = SUBSCRIPTION_ID
    vm_id: str = field(default_factory=lambda: str(uuid4()))
    scale_set: str = ""
    # Only in a Uniform set.
    instance_id: int | None = None
    spot: bool = False
    zone: str = ""
    fault_domain: int = 0
    tags: Mapping[str, str] = field(default_factory=dict)
    # Whether a Flexible member shows `vmScaleSetName` is undocumented.
    flexible_shows_set_name: bool = False
    # Empty: as Azure makes it from the VM's name.
    host_name: str = ""
    addresses: tuple[str, ...] = ()

    @classmethod
    def uniform(cls, scale_set: str, instance_id: int, **facts: Any) -> Self:
        name = f"{scale_set}_{instance_id}"
        return cls(name, scale_set=scale_set, instance_id=instance_id, **facts)

    @classmethod
    def flexible(cls, scale_set: str, **facts: Any) -> Self:
        return cls(f"{scale_set}_{uuid4().hex[:8]}", scale_set=scale_set, **facts)

    @property
    def scale_set_id(self) -> str:
        return self._arm_id(f"virtualMachineScaleSets/{self.scale_set}") if self.scale_set else ""

    @property
    def resource_id(self) -> str:
        if self.instance_id is None:
            return self._arm_id(f"virtualMachines/{self.name}")
        return f"{self.scale_set_id}/virtualMachines/{self.instance_id}"

    def instance(self, api_version: str) -> dict[str, Any]:
        def entries(is_v6: bool) -> dict[str, Any]:
            own = [each for each in self.addresses if (":" in each) == is_v6]
            return {"ipAddress": [{"privateIpAddress": each} for each in own]}

        interface = {"ipv4": entries(False), "ipv6": entries(True), "macAddress": "000D3AF806EC"}
        return {"compute": self.compute(api_version), "network": {"interface": [interface]}}

    def compute(self, api_version: str) -> dict[str, Any]:
        uniform = self.instance_id is not None
        shows_set_name = uniform or self.flexible_shows_set_name
        fields_since: dict[str, dict[str, Any]] = {
            "2017-03-01": {
                "name": self.name,
                "vmId": self.vm_id,
                "location": "westeurope",
                "vmSize": "Standard_D2s_v5",
                "osType": "Linux",
                "platformFaultDomain": str(self.fault_domain),
                "platformUpdateDomain": "0",
            },
            "2017-08-01": {
                "subscriptionId": self.subscription_id,
                "resourceGroupName": self.resource_group,
                "placementGroupId": str(uuid5(NAMESPACE_URL, self.scale_set_id)) if uniform else "",
                "tags": ";".join(f"{name}:{value}" for name, value in self.tags.items()),
            },
            "2017-12-01": {
                "vmScaleSetName": self.scale_set if shows_set_name else "",
                "zone": self.zone,
            },
            "2018-10-01": {"azEnvironment": "AzurePublicCloud"},
            "2019-03-11": {"resourceId": self.resource_id},
            "2019-06-04": {"tagsList": [{"name": n, "value": v} for n, v in self.tags.items()]},
            "2020-07-15": {"osProfile": {"computerName": self.host_name or self._usual_host_name}},
            "2020-12-01": {
                "priority": "Spot" if self.spot else "Regular",
                "evictionPolicy": "Deallocate" if self.spot else "",
            },
            "2021-01-01": {"userData": ""},
            "2021-03-01": {"virtualMachineScaleSet": {"id": "" if uniform else self.scale_set_id}},
        }
        return {
            name: value
            for since, fields in fields_since.items()
            if since <= api_version
            for name, value in fields.items()
        }

    @property
    def _usual_host_name(self) -> str:
        if self.instance_id is None:
            return self.name.replace("_", "")
        return (
            self.scale_set
            + "".join(_BASE_36[self.instance_id // 36**n % 36] for n in range(6))[::-1]
        )

    def _arm_id(self, tail: str) -> str:
        group = f"/subscriptions/{self.subscription_id}/resourceGroups/{self.resource_group}"
        return f"{group}/providers/Microsoft.Compute/{tail}"
