"""Finding, reading and changing VMs and their sets, with the operator's own rights."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Final, TypeVar

from azure.core.rest import HttpRequest

from forewarn_cli.client.signin import OperatorCredential
from forewarn_cli.estate.resources import Document, Resource, Target
from forewarn_cli.failures import Failure, UsageError
from forewarn_cli.scaleset.account import ARM_RETRIES, ARM_TIMEOUT_S, Account
from forewarn_cli.scaleset.survey import SETTINGS_API_VERSION
from forewarn_contract.arm.client import Gone, arm_failures, compute_client
from forewarn_contract.arm.ids import ComputeId, Kind
from forewarn_contract.wording import listed

T = TypeVar("T")
U = TypeVar("U")

# The size of the SDK's pool of connections.
AT_ONCE: Final = 10


def side_by_side(work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """After a failure, what has begun is finished and nothing more is begun."""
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
            raise UsageError("A control plane serves one subscription. Give targets in one.")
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
        owners = {owner.id.key: owner for owner in side_by_side(self._owner_named, names)}
        for owner in owners.values():
            parent = owner.setting("virtualMachineScaleSet") or owner.setting("availabilitySet")
            if parent or owner.id.instance:
                whole = ComputeId.parse(parent["id"]) if parent else owner.id.parent
                raise UsageError(
                    f"{owner.name} is in the set {whole.group}, whose VMs share their events. "
                    "Give the set."
                )
        return [self.with_vms(owner) for owner in owners.values()]

    def reread(self, target: Target) -> Target:
        return self.with_vms(self.read(target.owner.id))

    def read(self, resource: ComputeId) -> Resource:
        query = {"$expand": "instanceView"} if resource.is_vm else {}
        return Resource(send(self._compute, "GET", str(resource), SETTINGS_API_VERSION, **query))

    def sets_and_plain_vms(self) -> list[Resource]:
        """All that can name an application or an identity, without their state."""
        kinds = (Kind.SCALE_SET, Kind.VM)
        return [each for kind in kinds for each in self._list(f"{self.providers}/{kind}")]

    def patch(self, resource: Resource, body: Document) -> None:
        """It is a 412 if the resource has changed since it was read."""
        where, etag = resource.id, resource.document.get("etag")
        arguments = where.resource_group, where.name, body
        with arm_failures():
            if where.kind is Kind.AVAILABILITY_SET:
                self._compute.availability_sets.update(*arguments)
                return
            sets, vms = self._compute.virtual_machine_scale_sets, self._compute.virtual_machines
            headers = {"If-Match": etag} if etag else {}
            (vms if where.is_vm else sets).begin_update(*arguments, headers=headers).result()

    def apply_model(self, scale_set: ComputeId, instances: Sequence[Resource]) -> None:
        body = {"instanceIds": [each.id.instance for each in instances]}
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

    def _owner_named(self, text: str) -> Resource:
        group, _, name = text.rpartition("/")
        if exact := _resource_id(text):
            candidates = [exact]
        elif group:
            candidates = [ComputeId(self.account.subscription, group, kind, name) for kind in Kind]
        else:
            everything = (each for kind in Kind for each in self._list(f"{self.providers}/{kind}"))
            candidates = [each.id for each in everything if each.name.lower() == name.lower()]
        found = [each for each in map(self._read_if_there, candidates) if each]
        if len(found) > 1:
            ids = listed(str(each.id) for each in found)
            raise UsageError(f"{text} is ambiguous. Give one of {ids}.")
        if not found:
            raise Failure(
                f"You can see no scale set, availability set or VM {text} "
                f"in the subscription {self.account.subscription}."
            )
        return found[0]

    def with_vms(self, owner: Resource) -> Target:
        if owner.id.is_vm:
            return Target(owner, [owner])
        if Target(owner, ()).uniform:
            vms = self._list(f"{owner.id}/virtualMachines", **{"$expand": "instanceView"})
        else:
            if owner.is_scale_set:
                only = {"$filter": f"'virtualMachineScaleSet/id' eq '{owner.document['id']}'"}
                ids = [each.id for each in self._list(f"{self.providers}/{Kind.VM}", **only)]
            else:
                ids = [ComputeId.parse(e["id"]) for e in owner.setting("virtualMachines") or ()]
            # A list may leave out the ETag, and the state of extensions.
            vms = [each for each in side_by_side(self._read_if_there, ids) if each]
        return Target(owner, [vm for vm in vms if vm.setting("provisioningState") != "Deleting"])

    def _read_if_there(self, resource: ComputeId) -> Resource | None:
        with suppress(Gone):
            return self.read(resource)
        return None

    def _list(self, path: str, **query: str) -> list[Resource]:
        return [
            Resource(each) for each in pages(self._compute, path, SETTINGS_API_VERSION, **query)
        ]


def send(client: Any, method: str, path: str, version: str, body: Any = None, **query: str) -> Any:
    """For a call that ARM finishes before it answers. The SDK's models would drop unknown keys."""
    params = {"api-version": version, **query} if version else {}
    with arm_failures():
        response = client.send_request(HttpRequest(method, path, params=params, json=body))
        response.raise_for_status()
    return response.json() if response.content else None


def pages(client: Any, path: str, version: str, **query: str) -> Iterator[Document]:
    page = send(client, "GET", path, version, **query)
    yield from page["value"]
    while link := page.get("nextLink"):
        page = send(client, "GET", link, "")
        yield from page["value"]


def _resource_id(text: str) -> ComputeId | None:
    """None for a name."""
    if re.fullmatch(r"(?:[-\w.()]*[-\w()]/)?\w[-\w.]*", text):
        return None
    try:
        return ComputeId.parse(text)
    except ValueError:
        raise UsageError(f"{text!r} is not NAME, RESOURCE_GROUP/NAME or a resource id.") from None
