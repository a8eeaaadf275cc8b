"""Reading and writing one instance's protection in ARM, for Uniform and Flexible sets alike."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from forewarn_contract.arm.client import arm_failures, compute_client
from forewarn_contract.arm.ids import ComputeId
from forewarn_contract.protection import Level, Progress

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential
    from azure.mgmt.compute import ComputeManagementClient


@dataclass(frozen=True, kw_only=True)
class Reading:
    name: str
    # In lower case. Uniform sets reuse instance ids, so only this tells which VM was read.
    vm_id: str
    level: Level
    etag: str
    deleting: bool


class Instances:
    """Every method raises ArmFailure, or Gone."""

    def __init__(
        self, url: str, credential: "TokenCredential", subscription: str, *, retries: int = 0
    ) -> None:
        """The control plane asks for no retries, since each repeat of a write may land later."""
        self.subscription = subscription.lower()
        self._connect = partial(compute_client, url, credential, subscription, retries=retries)

    @cached_property
    def _client(self) -> "ComputeManagementClient":
        return self._connect()

    def read(self, instance: ComputeId) -> Reading:
        with arm_failures():
            document = self._client.virtual_machine_scale_set_vms.get(*_path(instance)).as_dict()
            properties = document.get("properties") or {}
            if not properties.get("vmId"):
                # A Flexible set may show little but protection. The VM itself shows the rest.
                vm = self._client.virtual_machines.get(instance.resource_group, instance.instance)
                properties = {**vm.as_dict()["properties"], **properties}
        return Reading(
            name=document["name"],
            vm_id=properties["vmId"].lower(),
            level=Level.of(properties.get("protectionPolicy")),
            etag=document.get("etag") or "",
            deleting=properties.get("provisioningState") == "Deleting",
        )

    def begin_write(self, instance: ComputeId, level: Level, etag: str) -> str:
        """Ask for `level` if the instance is unchanged since `etag` was read; else it is a 412.

        Returns the address of the operation to poll, or "" if the write is already done.
        """
        # With the rest of the model, ARM would demand rights on networks and images too.
        body: Any = {"properties": {"protectionPolicy": level.protection_policy}}
        answers: list[Any] = []
        with arm_failures():
            self._client.virtual_machine_scale_set_vms.begin_update(
                *_path(instance),
                body,
                headers={"If-Match": etag} if etag else {},
                # The SDK would poll on a thread of this process. An address outlives it.
                polling=False,
                raw_response_hook=answers.append,
            )
        response = answers[-1].http_response
        return str(response.headers["Location"]) if response.status_code == 202 else ""

    def poll(self, operation: str) -> Progress:
        from azure.core.rest import HttpRequest

        with arm_failures():
            status = self._client.send_request(HttpRequest("GET", operation)).status_code
        if status in (202, 429):
            return Progress.RUNNING
        # An operation that failed may have changed the instance first.
        return Progress.DONE if status in (200, 204) else Progress.UNKNOWN


def _path(instance: ComputeId) -> tuple[str, str, str]:
    return instance.resource_group, instance.name, instance.instance
