"""The ways by which load balancers and gateways send traffic to the targets' VMs."""

from collections.abc import Collection

from forewarn_cli.estate.arm import Arm
from forewarn_cli.estate.resources import Target
from forewarn_cli.scaleset.balancers import Route


def routes_to(arm: Arm, targets: Collection[Target]) -> dict[str, list[Route]] | None:
    """By lower-case `vm_id`. None if the operator may not read them all."""
    with arm.account.surveying() as survey:
        inventory = survey.inventory({each.group for each in targets}.__contains__)
    if inventory.unread:
        return None
    return {vm.vm_id.lower(): inventory.routes(vm) for unit in inventory.units for vm in unit.vms}
