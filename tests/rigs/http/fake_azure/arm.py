"""A fake Azure Resource Manager on loopback, for Azure's own SDK to call."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Final, Self, TypeVar
from urllib.parse import urlencode

from forewarn_sim.azure.serving import Authority, LoopbackServer, Request, Response
from tests.rigs.http.fake_azure import arm_calls as calls
from tests.rigs.http.fake_azure import arm_documents as documents
from tests.rigs.http.fake_azure.arm_calls import ArmError, Target
from tests.rigs.http.fake_azure.arm_documents import Document
from tests.rigs.http.fake_azure.arm_gallery import Galleries
from tests.rigs.http.fake_azure.arm_gateways import Gateway, gateway_document
from tests.rigs.http.fake_azure.arm_jobs import Jobs
from tests.rigs.http.fake_azure.arm_limits import Throttle
from tests.rigs.http.fake_azure.arm_model import (
    SUBSCRIPTION_ID,
    AvailabilitySet,
    LoadBalancer,
    Resource,
    ScaleSet,
    Unconfirmed,
    Vm,
    new_guid,
)
from tests.rigs.http.fake_azure.arm_subscription import Subscription
from tests.rigs.http.fake_azure.arm_writes import Writes

R = TypeVar("R", bound=Resource)

POLL_AFTER_S: Final = 1
# As `FakeArm.outage`, and as a status in the log: the connection closes unanswered.
DROPPED: Final = 0


@dataclass(frozen=True)
class Call:
    time: float
    principal: str
    # Such as "get_vm", "list_instances" or "update_instance".
    operation: str
    request: Request
    status: int


@dataclass
class _Update:
    vm: Vm
    flags: dict[str, bool]
    due: float
    done: bool = False


class FakeArm(Subscription):
    """Serves from construction until `close`. The SDK sends tokens only over TLS."""

    def __init__(
        self,
        tls: Authority | None = None,
        *,
        subscription_id: str = SUBSCRIPTION_ID,
        clock: Callable[[], float] = time.time,
        principal_of: Callable[[str], str | None] = lambda token: token,
    ) -> None:
        """`principal_of` names the holder of a bearer token, or gives None for a bad one."""
        super().__init__(subscription_id, clock)
        self.unconfirmed = Unconfirmed()
        self.log: list[Call] = []
        # Principals that get 403: for every call, and for writes.
        self.denied: set[str] = set()
        self.read_only: set[str] = set()
        # A status, or DROPPED, that every call gets.
        self.outage: int | None = None
        # Above zero, an update is answered 202 and takes effect this much later.
        self.update_takes_s: float = 0
        # Runs on each call's own thread before it is served. It may block, change the
        # subscription, or answer in ARM's place by raising ArmError.
        self.before: Callable[[str, Request], None] = lambda operation, request: None
        self._principal_of = principal_of
        self._throttle = Throttle()
        self._updates: dict[str, _Update] = {}
        self._server = LoopbackServer(self._answer, tls=tls)
        self.url = self._server.url
        self.jobs = Jobs(self)
        self.galleries = Galleries(self)
        self.writes = Writes(self)

    def close(self) -> None:
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def calls(self, operation: str) -> list[Call]:
        return [call for call in self.log if call.operation == operation]

    def finish_due_updates(self) -> None:
        """Every call does this first. So must a test that moves the clock and looks at a VM."""
        with self.lock:
            for update in sorted(self._updates.values(), key=lambda each: each.due):
                if not update.done and update.due <= self.clock():
                    self._apply(update)

    def _answer(self, request: Request) -> Response | None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        principal = (self._principal_of(token) if scheme == "Bearer" else None) or ""
        operation = ""
        response: Response | None = None
        try:
            target = calls.target_of(request)
            operation = target.operation
            self.before(operation, request)
            if self.outage != DROPPED:
                response = self._serve(principal, target, request)
        except ArmError as error:
            response = error.response
        status = response.status if response else DROPPED
        self.log.append(Call(self.clock(), principal, operation, request, status))
        return response

    def _serve(self, principal: str, target: Target, request: Request) -> Response:
        with self.lock:
            self.finish_due_updates()
            budget = self._admit(principal, target, request)
        if target.operation == "poll_job":
            # Without the lock, which the job may need.
            response = self.jobs.poll(request)
        else:
            with self.lock:
                response = self._act(target, request)
        return Response(response.status, response.body, {**response.headers, **budget})

    def _act(self, target: Target, request: Request) -> Response:
        for part in (self.writes, self.galleries):
            if handler := getattr(part, target.operation, None):
                return handler(target, request)
        if target.operation == "update_instance":
            return self._update(target, request)
        if target.operation == "poll":
            return self._poll(target, request)
        if target.operation.startswith("list_"):
            return Response.json(self._list(target, request))
        return Response.json(self._get(target, request))

    def _admit(self, principal: str, target: Target, request: Request) -> dict[str, str]:
        writing = request.method != "GET"
        if self.outage:
            raise ArmError(self.outage, "ServiceUnavailable", "ARM is having an outage.")
        if not principal:
            raise ArmError(401, "InvalidAuthenticationToken", "The token is missing or invalid.")
        calls.api_version(request)
        if target.subscription != self.subscription_id.lower():
            raise ArmError(404, "SubscriptionNotFound", f"No subscription {target.subscription}.")
        if principal in self.denied or (writing and principal in self.read_only):
            action = "write" if writing else "read"
            raise ArmError(403, "AuthorizationFailed", f"The client may not {action} this scope.")
        operation = target.operation
        if operation == "list_instances" and self.unconfirmed.instance_list_is_throttled:
            operation = "list_vms"
        wait_s, headers = self._throttle.take(
            self.clock(),
            principal=principal,
            writing=writing,
            operation=operation,
            resource=target.resource,
        )
        if wait_s:
            raise ArmError(429, "TooManyRequests", f"Too many {operation} calls.", **headers)
        return headers

    def _find(self, kind: type[R], resource_id: str) -> R:
        found = self.resources.get(resource_id)
        if not isinstance(found, kind):
            raise ArmError(404, "ResourceNotFound", f"{resource_id} was not found.")
        return found

    def _find_instance(self, resource_id: str) -> tuple[ScaleSet, Vm]:
        set_id, _, instance_id = resource_id.rpartition("/virtualmachines/")
        scale_set = self._find(ScaleSet, set_id)
        if not scale_set.flexible and not instance_id.isdecimal():
            raise ArmError(400, "InvalidParameter", "A Uniform set's instance id is a number.")
        if instance_id in scale_set.instances:
            return scale_set, scale_set.instances[instance_id]
        if self.unconfirmed.missing_instance_is_400:
            message = f"{instance_id} is not an active Virtual Machine Scale Set VM instanceId."
            raise ArmError(400, "InvalidParameter", message)
        raise ArmError(404, "NotFound", f"{scale_set.name} has no instance {instance_id}.")

    def _get(self, target: Target, request: Request) -> Document:
        view = target.view_only or calls.wants_view(request)
        if target.operation == "get_scale_set":
            return documents.scale_set_document(self._find(ScaleSet, target.resource))
        if target.operation == "get_availability_set":
            return self._availability_set(self._find(AvailabilitySet, target.resource))
        if target.operation == "get_vm":
            vm = self._find(Vm, target.resource)
            document = documents.vm_document(vm, self.unconfirmed, view=view)
        else:
            scale_set, vm = self._find_instance(target.resource)
            if view and scale_set.flexible:
                raise ArmError(400, "OperationNotAllowed", "A Flexible set has no instance view.")
            document = self._instance(scale_set, vm, view=view)
        return dict(document["properties"]["instanceView"]) if target.view_only else document

    def _list(self, target: Target, request: Request) -> Document:
        def within(kind: type[R]) -> list[R]:
            group = target.resource_group
            return [r for r in self.all_of(kind) if group in ("", r.resource_group.lower())]

        view = calls.wants_view(request)
        match target.operation:
            case "list_scale_sets":
                return self._page(request, within(ScaleSet), documents.scale_set_document)
            case "list_availability_sets":
                return self._page(request, within(AvailabilitySet), self._availability_set)
            case "list_load_balancers":
                return self._page(request, within(LoadBalancer), self._load_balancer)
            case "list_gateways":
                return self._page(request, within(Gateway), gateway_document)
            case "list_instances":
                owner = self._find(ScaleSet, target.resource.removesuffix("/virtualmachines"))
                return self._page(
                    request,
                    owner.instances.values(),
                    lambda vm: self._instance(owner, vm, view=view, listed=True),
                )
        vms = within(Vm)
        if set_id := calls.filtered_scale_set(request):
            vms = [vm for vm in vms if vm.scale_set and vm.scale_set.id.lower() == set_id]
        if request.param("statusOnly") == "true" and not target.resource_group:
            return self._page(request, vms, documents.status_document)
        return self._page(
            request, vms, lambda vm: documents.vm_document(vm, self.unconfirmed, view=view)
        )

    def _page(
        self, request: Request, items: Iterable[R], show: Callable[[R], Document]
    ) -> Document:
        # The token is an id and not an offset, so that a deletion between pages hides nothing else.
        after = request.param("$skiptoken") or ""
        rest = sorted((each for each in items if each.id > after), key=lambda each: each.id)
        shown = rest[: self.unconfirmed.page_size]
        page: Document = {"value": [show(each) for each in shown]}
        if len(rest) > len(shown):
            query = urlencode({**request.query, "$skiptoken": [shown[-1].id]}, doseq=True)
            page["nextLink"] = f"{self.url}{request.path}?{query}"
        return page

    def _instance(
        self, scale_set: ScaleSet, vm: Vm, *, view: bool = False, listed: bool = False
    ) -> Document:
        return documents.instance_document(
            scale_set, vm, self.unconfirmed, view=view, listed=listed
        )

    def _availability_set(self, group: AvailabilitySet) -> Document:
        members = (vm for vm in self.all_of(Vm) if vm.availability_set is group)
        return documents.availability_set_document(group, members)

    def _load_balancer(self, balancer: LoadBalancer) -> Document:
        backends = (vm for vm in self.every_vm() if vm.load_balancer is balancer)
        return documents.load_balancer_document(balancer, backends)

    def _update(self, target: Target, request: Request) -> Response:
        scale_set, vm = self._find_instance(target.resource)
        mode = "Flexible" if scale_set.flexible else "Uniform"
        version = calls.api_version(request)
        if version < calls.OLDEST_VERSION_WITH_PROTECTION[mode]:
            raise ArmError(400, "BadRequest", f"{version} cannot protect a {mode} instance.")
        update = _Update(vm, calls.protection_asked(request), self.clock() + self.update_takes_s)
        if request.headers.get("If-Match", "*") not in ("*", documents.etag_of(vm)):
            raise ArmError(412, "PreconditionFailed", "The instance has changed.")
        # One VM's updates take effect in the order in which they were accepted.
        ahead = [each.due for each in self._updates.values() if each.vm is vm and not each.done]
        update.due = max([update.due, *ahead])
        if not ahead and not self.update_takes_s:
            self._apply(update)
            return Response.json(self._instance(scale_set, vm))
        name = new_guid()
        self._updates[name] = update
        return self._still_running(
            f"/subscriptions/{self.subscription_id}/providers/Microsoft.Compute"
            f"/locations/{documents.LOCATION}/operations/{name}",
            version,
        )

    def _poll(self, target: Target, request: Request) -> Response:
        update = self._updates.get(target.resource.rpartition("/")[2])
        if not update or not update.vm.scale_set:
            raise ArmError(404, "NotFound", "There is no such operation.")
        if not update.done:
            return self._still_running(request.path, calls.api_version(request))
        if update.vm not in update.vm.scale_set.instances.values():
            raise ArmError(404, "NotFound", "The instance was deleted during the update.")
        return Response.json(self._instance(update.vm.scale_set, update.vm))

    def _still_running(self, path: str, version: str) -> Response:
        location = f"{self.url}{path}?monitor=true&api-version={version}"
        return Response(202, headers={"Location": location, "Retry-After": str(POLL_AFTER_S)})

    def _apply(self, update: _Update) -> None:
        vm, kept = update.vm, self.unconfirmed.omitted_flag_is_kept
        vm.protect_from_scale_set_actions = update.flags.get(
            "protectFromScaleSetActions", kept and vm.protect_from_scale_set_actions
        )
        vm.protect_from_scale_in = update.flags.get(
            "protectFromScaleIn", kept and vm.protect_from_scale_in
        )
        vm.revision += 1
        update.done = True
