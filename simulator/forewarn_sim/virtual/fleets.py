"""The fleets and policies that a seed can draw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Final
from uuid import UUID

from forewarn_protocol.clock import iso_time
from forewarn_protocol.sync import GROUP_TAG
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.feed import Quirks
from forewarn_sim.virtual.clock import MINUTE, START
from forewarn_sim.virtual.machine import Spec

# The first is the usual one. The last has nothing to drain with, unless it has [traffic].
_HOOK_SETS: Final = (
    ("drain", "recover"),
    ("drain", "recover", "notify"),
    ("drain", "recover", "health", "ready"),
    ("drain", "recover", "ready"),
    ("drain", "health"),
    ("drain",),
    (),
)
_HOOK_WEIGHTS: Final = (7, 2, 3, 2, 1, 1, 1)
# One group in three has these too.
_CLUSTER_HOOKS: Final = ("brace", "unbrace", "leader")
# In this order, one VM's name is a prefix of others: web_1, web_10 and web_11.
_INSTANCE_IDS: Final = (1, 10, 11, 0, *range(2, 10), *range(12, 100))


@dataclass(frozen=True)
class Group:
    specs: Sequence[Spec]
    quorum: bool = False

    @property
    def name(self) -> str:
        return self.specs[0].group

    @property
    def new_tag(self) -> str:
        """The name that it takes if it is retagged."""
        return self.name.replace("/", "-") if "/" in self.name else f"{self.name}-2"


def new_vm_id(rng: Random) -> str:
    return str(UUID(int=rng.getrandbits(128), version=4))


def mixed_fleet(rng: Random) -> list[Group]:
    return [
        _scale_set(rng, "web", 20),
        _scale_set(rng, "api", 6),
        _scale_set(rng, "spot", 4, spot=True),
        _quorum_of_lone_vms(rng, 3),
        _scale_set(rng, "zookeeper", 5, quorum=True),
        _lone_vm(rng),
    ]


def small_fleet(rng: Random) -> list[Group]:
    groups = [
        _scale_set(rng, "web", rng.randint(2, 7)),
        _scale_set(rng, "spot", rng.randint(2, 4), spot=True),
        _quorum_of_lone_vms(rng, 3),
        _scale_set(rng, "zookeeper", rng.choice([3, 5]), quorum=True),
        _lone_vm(rng),
    ]
    return rng.choices(groups, weights=(9, 2, 4, 3, 1))


def random_quirks(rng: Random) -> Quirks:
    return Quirks(
        unknown_approval_status=rng.choice([200, 400, 404]),
        started_approval_status=rng.choice([200, 400]),
        shows_own_end=rng.random() < 0.7,
        broadcasts=rng.random() < 0.7,
        upper_case_names=rng.random() < 0.3,
    )


def random_rule(rng: Random, group: Group) -> str:
    """A `[[groups]]` entry of the policy."""
    lines = ["[[groups]]", f'match = ["{group.name}", "{group.new_tag}"]']
    # A cluster with `can_spare` needs no `min_available`, and is often given none.
    if group.quorum and not (group.specs[0].voters and rng.random() < 0.7):
        lines.append(f"min_available = {len(group.specs) // 2 + 1}")
    opens = START + rng.randint(-10, 25) * MINUTE
    closes = opens + rng.randint(5, 30) * MINUTE
    span = f'from = "{iso_time(opens)[11:16]}", to = "{iso_time(closes)[11:16]}"'
    dates = f"from = {iso_time(opens)}, to = {iso_time(closes)}"
    options = {
        "max_unavailable": (0.2 if len(lines) > 2 else 0.7, ["1", "2", "3", '"34%"', '"50%"']),
        "max_unavailable_zones": (0.15, ["1", "1", "2"]),
        "heartbeat_s": (0.3, ["30", "120", "300"]),
        "rejoin": (0.3, ['"after_boot"']),
        "ride_out_freeze_s": (0.2, ["0", "60"]),
        "long_freeze": (0.3, ['"drain"', '"ride_out"']),
        "approval": (0.2, ['"manual"', '"never"', '{ Redeploy = "manual", Freeze = "never" }']),
        "windows": (0.2, [f'[{{ {span}, zone = "UTC" }}]']),
        "blackouts": (0.1, [f"[{{ {dates} }}]", f"[{{ {dates}, strict = true }}]"]),
    }
    for key, (chance, choices) in options.items():
        if rng.random() < chance:
            lines.append(f"{key} = {rng.choice(choices)}")
    return "\n".join(lines) + "\n"


def _specs(rng: Random, vms: Sequence[Vm]) -> list[Spec]:
    """VMs of one image, except for a few that have another image or only observe."""

    def image() -> tuple[tuple[str, ...], float | None, float]:
        hooks = rng.choices(_HOOK_SETS, _HOOK_WEIGHTS)[0]
        return hooks, rng.choice([None, 10]), rng.choices([60, 120, 240, 900], [4, 10, 4, 1])[0]

    usual, specs = image(), []
    cluster_hooks = _CLUSTER_HOOKS if UUID(vms[0].vm_id).int % 3 == 0 else ()
    for vm in vms:
        hooks, traffic_wait_s, drain_lead_s = image() if rng.random() < 0.1 else usual
        spec = Spec(
            vm,
            hooks=hooks + cluster_hooks,
            drain_lead_s=drain_lead_s,
            traffic_wait_s=traffic_wait_s,
            observe=rng.random() < 0.03,
            drain_s=rng.choice([0.5, 5, 5, 20, 45, 150]),
            recover_s=rng.choice([0.5, 10, 40]),
            boot_s=rng.choice([20, 60, 180]),
            sync_s=rng.choice([0, 10, 100]),
        )
        specs.append(spec)
    return specs


def _spread(rng: Random, vms: Sequence[Vm]) -> list[Vm]:
    """Over zones, over fault domains, or not at all."""
    zones, domains = rng.choice([(3, 2), (0, 2), (0, 5), (0, 1)])
    return [
        replace(vm, zone=str(at % zones + 1) if zones else "", fault_domain=at % domains)
        for at, vm in enumerate(vms)
    ]


def _scale_set(
    rng: Random, name: str, size: int, *, spot: bool = False, quorum: bool = False
) -> Group:
    vms = [
        Vm.uniform(name, number, resource_group="prod", vm_id=new_vm_id(rng), spot=spot)
        for number in _INSTANCE_IDS[:size]
    ]
    specs = _specs(rng, _spread(rng, vms))
    return _cluster_of(rng, specs) if quorum else Group(specs)


def _quorum_of_lone_vms(rng: Random, size: int) -> Group:
    tags = {GROUP_TAG: "etcd-main"}
    vms = [Vm(f"etcd-{n}", f"zone-{n}", vm_id=new_vm_id(rng), tags=tags) for n in range(size)]
    return _cluster_of(rng, _specs(rng, _spread(rng, vms)))


def _cluster_of(rng: Random, specs: Sequence[Spec]) -> Group:
    """Two in three have a driver with `can_spare`. Some of those have members with no agent."""
    if rng.random() < 1 / 3:
        return Group(specs, quorum=True)
    voters = (*(each.vm.name for each in specs), *rng.choice([(), (), ("witness-0", "witness-1")]))
    asked = [replace(each, hooks=(*each.hooks, "can_spare"), voters=voters) for each in specs]
    return Group(asked, quorum=True)


def _lone_vm(rng: Random) -> Group:
    return Group(_specs(rng, [Vm("db", "prod", vm_id=new_vm_id(rng))]))
