"""A control plane with leases, over a fake ARM and a store that a test can make fail."""

import random
from contextlib import ExitStack
from dataclasses import asdict

import requests

from forewarn_contract.arm.instances import Instances
from forewarn_control.http.protection import lease_routes
from forewarn_control.identity.access import Caller, Role
from forewarn_control.identity.arm.directory import ArmDirectory
from forewarn_control.identity.local import LocalDirectory, LocalGate
from forewarn_control.services.plane import ControlPlane
from forewarn_control.services.protection import ledger
from forewarn_control.services.protection.leases import Leases
from forewarn_control.services.queries.leases import lease_views
from forewarn_control.storage.limits import LimitedStore
from forewarn_control.storage.rows.outbox import outbox_rows, records_in
from tests.rigs.http.api import Served
from tests.rigs.http.fake_azure.arm_calls import ArmError
from tests.rigs.http.fake_azure.arm_model import Identity
from tests.rigs.http.fake_azure.sdk import NamedCredential, facts
from tests.rigs.plane.faults import FaultyStore
from tests.rigs.plane.world import Clock

AGENTS = Identity("agents", principal_id="agents")
CONTROL = NamedCredential("control")
HOUR = 3600


class NameGate:
    def identify(self, authorization):
        roles = {"ana": {Role.OPERATOR}, "viewer": {Role.READER}}.get(authorization, ())
        return Caller(authorization, authorization, frozenset(roles))


class Leasing(ExitStack):
    """Writes protection in `arm`, if it has the `role`. It sweeps only when told to."""

    def __init__(self, arm, clock=None, store=None, directory=None, gate=None, role=True):
        super().__init__()
        self.arm, self.clock, self.gate = arm, clock or Clock(), gate or LocalGate()
        self.store = store or FaultyStore(ledger.LEASES)
        self.plane = ControlPlane(
            LimitedStore(self.store),
            directory or LocalDirectory(),
            clock=self.clock,
            random=random.Random(1),
        )
        self.instances = Instances(arm.url, CONTROL, arm.subscription_id) if role else None
        self.deploy(granting=True)

    def deploy(self, granting):
        self.leases = Leases(self.plane, self.instances, granting=granting)
        self.http = self.enter_context(Served(self.plane, self.gate, [lease_routes(self.leases)]))
        self.url = self.http.url

    def wait(self, seconds):
        self.clock.now += seconds
        self.arm.finish_due_updates()

    def sweep_after(self, seconds):
        self.wait(seconds)
        self.leases.sweep()

    def views(self):
        return lease_views(self.plane)


class LeasedSet(Leasing):
    """With one scale set, whose VM's calls the test makes. `arm` must run on a `Clock`."""

    def __init__(self, arm, store=None, flexible=False, role=True):
        store = store or FaultyStore(ledger.LEASES)
        directory = ArmDirectory(
            LimitedStore(store), arm.url, CONTROL, arm.subscription_id, arm.clock
        )
        super().__init__(arm, arm.clock, store, directory, NameGate(), role)
        self.set = arm.add_scale_set("Prod", "ci", flexible=flexible, identities=(AGENTS,))
        self.vm = arm.add_instance(self.set)
        self.delayed = []

    def post(self, path, caller, **body):
        response = self.http.post(f"/api/v1/{path}", json=body, headers={"Authorization": caller})
        return response.json()

    def take(self, key="a", for_s=HOUR, vm=None, caller="agents"):
        """True, False while it is not confirmed, or the reason for a refusal."""
        own = asdict(facts(vm or self.vm))
        answer = self.post("lease", caller, vm=own, lease_id=key * 8, for_s=for_s)
        return answer.get("confirmed", answer.get("reason"))

    def release(self, key="a"):
        return self.post("lease/release", "agents", vm=asdict(facts(self.vm)), lease_id=key * 8)

    def operator(self, action, caller="ana", **body):
        instance = f"{self.set.id}/virtualMachines/{self.vm.instance_id}"
        vm = {
            "instance": instance,
            "vm_id": self.vm.vm_id,
            "name": self.vm.name,
            "group": "prod/ci",
        }
        return self.post(f"protection/{action}", caller, **vm | body)

    def delay_next_write(self):
        """Its caller gets a gateway timeout. ARM sees it only on `deliver`."""

        def hold(operation, request):
            if operation == "update_instance" and "Late" not in request.headers:
                self.delayed.append(request)
                self.arm.before = lambda operation, request: None
                raise ArmError(504, "GatewayTimeout", "No answer in time.")

        self.arm.before = hold

    def deliver(self, *, if_match=True):
        request = self.delayed.pop(0)
        names = ["Authorization", *(["If-Match"] if if_match else [])]
        headers = {name: request.headers[name] for name in names} | {"Late": "1"}
        url = self.arm.url + request.path
        return requests.put(url, request.body, params=request.query, headers=headers).status_code

    def history(self):
        records = (record for row in outbox_rows(self.store) for record in records_in(row))
        return [(record.step, record.reason) for record in records]

    def states(self):
        return [view.state for view in self.views()]

    def rows(self):
        return len(list(ledger.load_all(self.plane)))
