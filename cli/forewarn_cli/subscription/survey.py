"""Reading a subscription from ARM, slowly enough to leave room for its other users."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Final, TypeVar

from forewarn_cli.subscription.balancers import Gateway, LoadBalancer
from forewarn_cli.subscription.inventory import Inventory
from forewarn_cli.subscription.resources import Compute, Document, ScaleSet, Target, Vm
from forewarn_contract.arm.client import Gone, arm_failures
from forewarn_contract.arm.ids import ComputeId
from forewarn_contract.protection import Level

if TYPE_CHECKING:
    from azure.mgmt.compute import ComputeManagementClient

D = TypeVar("D", bound=Document)

# The oldest of Compute's that shows all the settings read here, scheduledEventsPolicy among them.
SETTINGS_API_VERSION: Final = "2025-04-01"
NETWORK_API_VERSION: Final = "2024-05-01"


@dataclass
class Pace:
    """A token bucket."""

    burst: int
    per_s: float
    _full_at: float = float("-inf")

    def take(self, now: float) -> float:
        """Seconds to wait before one more call."""
        self._full_at = max(self._full_at, now) + 1 / self.per_s
        return max(0, self._full_at - now - self.burst / self.per_s)


# ARM allows each caller 250 reads, and 25 more a second.
READS: Final = Pace(burst=200, per_s=20)
# Compute allows everyone in the subscription, together, 900 lists of VMs and 300 more a minute.
LISTS: Final = Pace(burst=450, per_s=4)


class Survey:
    """Every method raises ArmFailure."""

    def __init__(
        self,
        client: "ComputeManagementClient",
        subscription: str,
        progress: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._client = client
        self._subscription = subscription
        self._progress = progress
        self._clock = clock
        self._sleep = sleep
        self._reads, self._lists = replace(READS), replace(LISTS)

    def scale_sets(self) -> list[ScaleSet]:
        return self._list(ScaleSet, "scale sets", self._client.virtual_machine_scale_sets.list_all)

    def scale_set(self, set_id: ComputeId) -> ScaleSet:
        sets = self._client.virtual_machine_scale_sets
        with arm_failures():
            return ScaleSet.model_validate(sets.get(set_id.resource_group, set_id.name).as_dict())

    def vm(self, resource_group: str, name: str) -> Vm | None:
        self._wait(self._reads)
        with suppress(Gone), arm_failures():
            return Vm.model_validate(
                self._client.virtual_machines.get(resource_group, name).as_dict()
            )
        return None

    def vms(self, **narrowing: str) -> list[Vm]:
        """Those outside Uniform sets."""
        what = "power states" if "status_only" in narrowing else "VMs"
        return self._list(Vm, what, self._client.virtual_machines.list_all, **narrowing)

    def instances(self, scale_set: ScaleSet) -> list[Vm]:
        """Each with its age, fault domain and protection."""
        if not scale_set.flexible:
            return self._uniform_instances(scale_set, scale_set.name)
        in_set = f"'virtualMachineScaleSet/id' eq '{scale_set.id}'"
        return list(
            self._with_protection(scale_set, self.vms(filter=in_set, expand="instanceView"))
        )

    def inventory(self, wanted: Callable[[str], bool]) -> Inventory:
        """The whole subscription, with VMs listed only for the groups that are `wanted`."""
        scale_sets = self.scale_sets()
        owners: dict[str, Compute] = {each.id.lower(): each for each in scale_sets}
        listing = self._client.availability_sets.list_by_subscription
        owners |= {
            each.id.lower(): each for each in self._list(Compute, "availability sets", listing)
        }
        members = defaultdict(list)
        for vm in self._vms_with_status():
            key = vm.parent.key if vm.parent and vm.parent.key in owners else vm.id.lower()
            owners.setdefault(key, vm)
            members[key].append(vm)
        units, others = [], []
        for number, (key, owner) in enumerate(owners.items(), 1):
            if not wanted(owner.group):
                others.append(Target(owner, members[key]))
                continue
            with suppress(Gone):
                step = f"{owner.name} (scale set {number} of {len(scale_sets)})"
                units.append(self._unit(owner, members[key], step))
        return self.with_balancers(units, others)

    def with_balancers(self, units: Sequence[Target], others: Sequence[Target] = ()) -> Inventory:
        lists: dict[str, Sequence[LoadBalancer | Gateway] | None] = {
            "load balancers": self._network_list(LoadBalancer, "loadBalancers"),
            "application gateways": self._network_list(Gateway, "applicationGateways"),
        }
        balancers = [each for found in lists.values() for each in found or ()]
        unread = [kind for kind, found in lists.items() if found is None]
        return Inventory(units, others, balancers, unread)

    def _vms_with_status(self) -> list[Vm]:
        statuses = {vm.id.lower(): vm.statuses for vm in self.vms(status_only="true")}
        return [
            vm.model_copy(update={"statuses": statuses.get(vm.id.lower())}) for vm in self.vms()
        ]

    def _unit(self, owner: Compute, vms: list[Vm], step: str) -> Target:
        if not isinstance(owner, ScaleSet):
            return Target(owner, vms)
        if owner.flexible:
            self._progress(f"Reading protection in {step}")
            # Lazy: the first unprotected VM settles it, so most sets cost one call.
            known = self._with_protection(owner, vms)
        else:
            vms = self._uniform_instances(owner, step)
            known = iter(vms)
        all_protected = False
        for vm in (each for each in known if not each.deleting):
            if not (all_protected := vm.protection is not Level.NONE):
                break
        return Target(owner, vms, all_protected)

    def _uniform_instances(self, scale_set: ScaleSet, step: str) -> list[Vm]:
        return self._list(
            Vm,
            f"instances of {step}",
            self._client.virtual_machine_scale_set_vms.list,
            resource_group_name=scale_set.compute_id.resource_group,
            virtual_machine_scale_set_name=scale_set.name,
            expand="instanceView",
        )

    def _with_protection(self, scale_set: ScaleSet, vms: Iterable[Vm]) -> Iterator[Vm]:
        """A Flexible set's lists may leave protection out, so each VM is read through the set."""
        for number, vm in enumerate(vms, 1):
            if number > 1:
                self._progress(f"Reading protection in {scale_set.name}: {number}")
            self._wait(self._reads)
            with suppress(Gone):
                with arm_failures():
                    document = self._client.virtual_machine_scale_set_vms.get(
                        scale_set.compute_id.resource_group, scale_set.name, vm.name
                    )
                yield vm.with_instance(Vm.model_validate(document.as_dict()))

    def _network_list(self, kind: type[D], path: str) -> list[D] | None:
        """None if the caller may not read them."""
        from azure.core.rest import HttpRequest

        # Two lists do not justify the network SDK's size, so they go through the compute client.
        url = (
            f"/subscriptions/{self._subscription}/providers/Microsoft.Network/{path}"
            f"?api-version={NETWORK_API_VERSION}"
        )
        balancers: list[D] = []
        while url:
            self._progress(f"Reading {path}: {len(balancers)}")
            self._wait(self._reads)
            with arm_failures():
                response = self._client.send_request(HttpRequest("GET", url))
                if response.status_code == 403:
                    return None
                response.raise_for_status()
            page = response.json()
            balancers += map(kind.model_validate, page["value"])
            url = page.get("nextLink")
        return balancers

    def _list(self, kind: type[D], what: str, listing: Callable[..., Any], **query: str) -> list[D]:
        found: list[D] = []

        def before_page(request: object) -> None:
            self._progress(f"Reading {what}: {len(found)}")
            self._wait(self._lists)
            self._wait(self._reads)

        with arm_failures():
            for item in listing(raw_request_hook=before_page, **query):
                found.append(kind.model_validate(item.as_dict()))
        return found

    def _wait(self, pace: Pace) -> None:
        if wait_s := pace.take(self._clock()):
            self._sleep(wait_s)
