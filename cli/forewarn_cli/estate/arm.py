"""Finding, reading and changing VMs and their sets, with the operator's own rights."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from http import HTTPStatus
from typing import Any, Final, TypeVar

from azure.core.rest import HttpRequest

from forewarn_cli.client.signin import OperatorCredential
from forewarn_cli.failures import Failure, UsageError
from forewarn_cli.subscription.account import ARM_RETRIES, ARM_TIMEOUT_S, Account
from forewarn_cli.subscription.inventory import Inventory
from forewarn_cli.subscription.resources import (
    Compute,
    Json,
    ScaleSet,
    Target,
    Vm,
    parse_resource,
    within,
)
from forewarn_cli.subscription.survey import SETTINGS_API_VERSION
from forewarn_contract.arm.client import ArmFailure, Gone, arm_failures, compute_client
from forewarn_contract.arm.ids import ComputeId, Kind
from forewarn_contract.policy.document import matches
from forewarn_contract.wording import listed

T = TypeVar("T")
U = TypeVar("U")

# The size of the SDK's pool of connections.
AT_ONCE: Final = 10
# AKS undoes changes to its own node pools.
_AKS_TAG: Final = "aks-managed-poolname"


def side_by_side(work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """After a failure, the calls that have begun are finished, and no more are begun."""
    failed = False

    def guarded(item: T) -> U | None:
        nonlocal failed
        try:
            return None if failed else work(item)
        except BaseException:
            failed = True
            raise

    with ThreadPoolExecutor(AT_ONCE) as pool:
        results: list[Any] = list(pool.map(guarded, items))
    return results


class Arm:
    """Its calls raise ArmFailure. Each change returns when Azure has finished it."""

    def __init__(self, names: Sequence[str], subscription: str | None, url: str | None) -> None:
        """A resource id among `names` brings its own subscription."""
        subscriptions = {each.subscription for each in map(_resource_id, names) if each}
        if len(subscriptions) > 1:
            raise UsageError(
                "A control plane serves one subscription. Give targets that are all in the same "
                "subscription."
            )
        self.account = Account(next(iter(subscriptions), subscription), url)
        self.credential = OperatorCredential()
        self._compute = self.client(SETTINGS_API_VERSION)
        self.providers = f"/subscriptions/{self.account.subscription}/providers/Microsoft.Compute"

    def client(self, api_version: str) -> Any:
        try:
            return compute_client(
                self.account.arm_url,
                self.credential,
                self.account.subscription,
                retries=ARM_RETRIES,
                timeout_s=ARM_TIMEOUT_S,
                api_version=api_version,
            )
        except ValueError as error:
            raise UsageError(f"--arm-url: {error}.") from None

    def targets(self, names: Sequence[str]) -> list[Target]:
        named = side_by_side(self._owner_named, [each for each in names if not is_glob(each)])
        matched = [owner for each in filter(is_glob, names) for owner in self._matching(each)]
        owners = {owner.compute_id.key: owner for owner in (*named, *matched)}
        for owner in owners.values():
            if isinstance(owner, Vm) and (owner.parent or owner.compute_id.instance):
                whole = ComputeId.parse(owner.parent.id if owner.parent else owner.id).parent
                raise UsageError(
                    f"{owner.name} is in the set {whole.group}, whose VMs share their events. "
                    "Give the set as the target."
                )
        return side_by_side(self.with_vms, owners.values())

    def reread(self, target: Target) -> Target:
        return self.with_vms(self.read(target.owner.compute_id))

    def read(self, resource: ComputeId) -> Compute:
        if resource.is_vm:
            return self.read_vm(resource)
        return parse_resource(self._get(str(resource)))

    def read_vm(self, vm: ComputeId) -> Vm:
        return Vm.model_validate(self._get(str(vm), **{"$expand": "instanceView"}))

    @cached_property
    def everything(self) -> list[Compute]:
        """Each set, and each VM outside a Uniform set, as first listed and without its state."""
        return [
            parse_resource(each) for kind in Kind for each in self._list(f"{self.providers}/{kind}")
        ]

    def inventory(self, targets: Sequence[Target]) -> Inventory:
        """With the load balancers and gateways that may send them traffic."""
        with self.account.surveying() as survey:
            return survey.with_balancers(targets)

    def patch(self, resource: Compute, body: Json) -> None:
        """It is a 412 if the resource has changed since it was read."""
        where = resource.compute_id
        arguments = where.resource_group, where.name, body
        with arm_failures():
            if where.kind is Kind.AVAILABILITY_SET:
                self._compute.availability_sets.update(*arguments)
                return
            sets, vms = self._compute.virtual_machine_scale_sets, self._compute.virtual_machines
            headers = {"If-Match": resource.etag} if resource.etag else {}
            (vms if where.is_vm else sets).begin_update(*arguments, headers=headers).result()

    def apply_model(self, scale_set: ComputeId, instances: Sequence[Vm]) -> None:
        body = {"instanceIds": [each.instance_id or each.name for each in instances]}
        with arm_failures():
            self._compute.virtual_machine_scale_sets.begin_update_instances(
                scale_set.resource_group, scale_set.name, body
            ).result()

    def begin_restart(self, vm: ComputeId) -> str:
        """The address to poll, or "" if it is done. Sent once: a second would restart it again."""
        request = HttpRequest("POST", f"{vm}/restart", params={"api-version": SETTINGS_API_VERSION})
        with arm_failures():
            response = self._compute.send_request(request, retry_total=0)
            response.raise_for_status()
        return str(response.headers["Location"]) if response.status_code == 202 else ""

    def has_finished(self, operation: str) -> bool:
        with arm_failures():
            response = self._compute.send_request(HttpRequest("GET", operation))
            response.raise_for_status()
        return bool(response.status_code != 202)

    def _owner_named(self, text: str) -> Compute:
        group, _, name = text.rpartition("/")
        if exact := _resource_id(text):
            candidates = [exact]
        elif group:
            candidates = [ComputeId(self.account.subscription, group, kind, name) for kind in Kind]
        else:
            candidates = [e.compute_id for e in self.everything if e.name.lower() == name.lower()]
        found = [each for each in map(self._read_if_there, candidates) if each]
        if len(found) > 1:
            ids = listed(each.id for each in found)
            raise UsageError(f"{text} is ambiguous. Give one of {ids}.")
        if not found:
            raise Failure(
                f"You can see no scale set, availability set or VM {text} "
                f"in the subscription {self.account.subscription}."
            )
        return found[0]

    def _matching(self, glob: str) -> list[Compute]:
        """A glob with no `/` is matched against names alone."""
        owners = [
            each.compute_id
            for each in self.everything
            if not (isinstance(each, Vm) and each.parent) and not each.tag(_AKS_TAG)
            if matches(glob, each.compute_id.group if "/" in glob else each.name.lower())
        ]
        if not owners:
            raise Failure(
                f"No scale set, availability set or lone VM that you can see in the subscription "
                f"{self.account.subscription} matches {glob}."
            )
        in_order = sorted(owners, key=lambda each: each.group)
        return [each for each in side_by_side(self._read_if_there, in_order) if each]

    def with_vms(self, owner: Compute) -> Target:
        if isinstance(owner, Vm):
            return Target(owner, [owner])
        target = Target(owner, ())
        if target.uniform:
            instances = self._list(f"{owner.id}/virtualMachines", **{"$expand": "instanceView"})
            vms = list(map(Vm.model_validate, instances))
        else:
            ids = [each.id for each in owner.virtual_machines]
            if target.scale_set:
                only = {"$filter": f"'virtualMachineScaleSet/id' eq '{owner.id}'"}
                ids = [each["id"] for each in self._list(f"{self.providers}/{Kind.VM}", **only)]
            # A list may leave out the ETag, and the state of extensions.
            vms = [vm for vm in side_by_side(lambda id: self._member(target, id), ids) if vm]
        roll = self._azure_roll(owner) if isinstance(owner, ScaleSet) else ""
        return replace(target, vms=[vm for vm in vms if not vm.deleting], azure_roll=roll)

    def _member(self, target: Target, vm_id: str) -> Vm | None:
        with suppress(Gone):
            vm = self.read_vm(ComputeId.parse(vm_id))
            if not target.upgrades_itself:
                return vm
            instance = self._get(f"{target.owner.id}/virtualMachines/{vm.name}")
            return vm.with_instance(Vm.model_validate(instance))
        return None

    def _azure_roll(self, scale_set: ScaleSet) -> str:
        """Automatic OS and extension upgrades roll under any policy, even Manual."""
        try:
            latest = self._get(f"{scale_set.id}/rollingUpgrades/latest")
        except ArmFailure as failure:
            # Microsoft does not document the answer for a set that has never rolled.
            if failure.status in (HTTPStatus.NOT_FOUND, HTTPStatus.BAD_REQUEST):
                return ""
            raise
        return str(within(latest, "properties", "runningStatus", "code") or "")

    def _read_if_there(self, resource: ComputeId) -> Compute | None:
        with suppress(Gone):
            return self.read(resource)
        return None

    def _get(self, path: str, **query: str) -> Any:
        return send(self._compute, "GET", path, SETTINGS_API_VERSION, **query)

    def _list(self, path: str, **query: str) -> Iterator[Json]:
        return pages(self._compute, path, SETTINGS_API_VERSION, **query)


def send(client: Any, method: str, path: str, version: str, body: Any = None, **query: str) -> Any:
    """For a call that ARM finishes before it answers. The SDK's models would drop unknown keys."""
    params = {"api-version": version, **query} if version else {}
    with arm_failures():
        response = client.send_request(HttpRequest(method, path, params=params, json=body))
        response.raise_for_status()
    return response.json() if response.content else None


def pages(client: Any, path: str, version: str, **query: str) -> Iterator[Json]:
    page = send(client, "GET", path, version, **query)
    yield from page["value"]
    while link := page.get("nextLink"):
        page = send(client, "GET", link, "")
        yield from page["value"]


def is_glob(text: str) -> bool:
    return not text.startswith("/") and any(char in text for char in "*?[")


def _resource_id(text: str) -> ComputeId | None:
    """None for a name or a glob."""
    if is_glob(text) or re.fullmatch(r"(?:[-\w.()]*[-\w()]/)?\w[-\w.]*", text):
        return None
    try:
        return ComputeId.parse(text)
    except ValueError:
        raise UsageError(f"{text!r} is not NAME, RESOURCE_GROUP/NAME or a resource id.") from None
