"""The fake ARM over TLS, and what Azure's SDK needs in order to call it."""

import time
from contextlib import contextmanager

import pytest
from azure.core.credentials import AccessToken

from forewarn_contract.arm.client import compute_client
from forewarn_protocol.sync import VmFacts
from forewarn_sim.azure.serving import Authority
from tests.rigs.http.fake_azure.arm import FakeArm
from tests.rigs.http.fake_azure.arm_calls import ArmError


class NamedCredential:
    """Its token is its name, which the fake ARM takes as the principal."""

    def __init__(self, name="tester"):
        self.name = name
        self.scopes = []

    def get_token(self, *scopes, **options):
        self.scopes.extend(scopes)
        return AccessToken(self.name, int(time.time()) + 3600)


@contextmanager
def trusted_arm(directory, **options):
    """A FakeArm whose certificate `requests` trusts, in this process and its children."""
    authority = Authority(directory)
    with pytest.MonkeyPatch.context() as patch, FakeArm(authority, **options) as arm:
        patch.setenv("REQUESTS_CA_BUNDLE", str(authority.ca_file))
        patch.setenv("NO_PROXY", "127.0.0.1")
        yield arm


def lag(arm, newest):
    """Make it a cloud that has no version of Compute's API after `newest`."""

    def refuse_newer(operation, request):
        if "Microsoft.Compute" in request.path and request.param("api-version") > newest:
            raise ArmError(400, "NoRegisteredProviderFound", "")

    arm.before = refuse_newer


def client_for(arm, principal="tester", retries=0, **options):
    credential = NamedCredential(principal)
    return compute_client(arm.url, credential, arm.subscription_id, retries=retries, **options)


def facts(vm, **changes):
    """What the agent on one of the fake's VMs would say of it."""
    true = {
        "vm_id": vm.vm_id,
        "name": vm.name,
        "resource_group": vm.resource_group,
        "resource_id": vm.id,
        "subscription_id": vm.id.split("/")[2],
        "scale_set_id": vm.scale_set.id if vm.scale_set else "",
    }
    return VmFacts(**true | changes)
