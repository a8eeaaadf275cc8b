"""Directories on one store and one fake ARM, as the Function app's instances are."""

from forewarn_control.identity.access import Caller
from forewarn_control.identity.arm import ArmDirectory
from forewarn_control.storage.backends.sqlite import SqliteStore
from forewarn_control.storage.counting import CountingStore
from forewarn_control.storage.limits import LimitedStore
from tests.rigs.http.fake_azure.arm_calls import ArmError
from tests.rigs.http.fake_azure.arm_model import Identity
from tests.rigs.http.fake_azure.sdk import NamedCredential, facts

IDENTITY = Identity("agents")
AGENT = Caller(IDENTITY.principal_id, "agent")
STRANGER = Caller(Identity("stranger").principal_id, "stranger")
KINDS = ["uniform", "flexible", "availability set", "lone"]


class Directories:
    def __init__(self, arm, clock):
        self.arm = arm
        self.clock = clock
        self.database = SqliteStore(":memory:")
        self.store = CountingStore(LimitedStore(self.database))
        self.directory = self.new_instance()

    def new_instance(self):
        credential = NamedCredential("control")
        arm = self.arm
        return ArmDirectory(self.store, arm.url, credential, arm.subscription_id, self.clock)

    def build(self, kind, count=1, name="Web", tags=None):
        """What gives the VMs their group, and the VMs. Each has IDENTITY."""
        arm, tags, identities = self.arm, tags or {}, (IDENTITY,)
        if kind == "lone":
            vm = arm.add_vm("Shop", name, tags=tags, identities=identities)
            return vm, [vm]
        if kind == "availability set":
            owner = arm.add_availability_set("Shop", name, tags=tags)
            fields = {"availability_set": owner, "identities": identities}
            return owner, [arm.add_vm("Shop", f"{name}-{n}", **fields) for n in range(count)]
        flexible = kind == "flexible"
        owner = arm.add_scale_set("Shop", name, flexible=flexible, tags=tags, identities=identities)
        return owner, [arm.add_instance(owner, "" if flexible else str(n)) for n in range(count)]

    def place(self, vm, caller=AGENT, **changes):
        return self.directory.place(caller, facts(vm, **changes))

    def throttle(self, seconds):
        def refuse(operation, request):
            raise ArmError(429, "TooManyRequests", "Slow down.", **{"Retry-After": str(seconds)})

        self.arm.before = refuse

    def heal(self):
        self.arm.before, self.arm.outage = lambda operation, request: None, None
