"""The writes to a target. Each is checked again, against a fresh read, as it is made."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from http import HTTPStatus
from typing import Final

from forewarn_cli.estate.arm import Arm
from forewarn_cli.estate.edits import Goal, patch_for, pausing, resuming
from forewarn_cli.estate.gallery import Gallery
from forewarn_cli.estate.reports import Reports
from forewarn_cli.estate.safety import (
    at_azures_mercy,
    fingerprint,
    up_to_date,
    why_left_alone,
    why_not_change,
)
from forewarn_cli.failures import Failure
from forewarn_cli.output import one_line
from forewarn_cli.scaleset.findings import az_resume
from forewarn_cli.subscription.marks import POLICY_TAG
from forewarn_cli.subscription.resources import MANUAL, Compute, Json, ScaleSet, Target, Vm
from forewarn_contract.arm.client import ArmFailure, Gone
from forewarn_contract.wording import listed

# Another writer, such as autoscale, may change a resource between our read and our write.
WRITE_TRIES: Final = 3
INSTANCES_AT_ONCE: Final = 50

# Wraps the change to the first VM, and raises if that VM shows it to be unsafe.
Proof = Callable[[Vm], AbstractContextManager[None]]


class Halt(Failure):
    """The set's model must not be given to any more VMs."""


class Writer:
    def __init__(
        self, arm: Arm, gallery: Gallery, reports: Reports, say: Callable[[str], None]
    ) -> None:
        self._arm = arm
        self._gallery = gallery
        self._reports = reports
        self._say = say
        # The `vm_id` of each VM that has been given its set's model since that last changed.
        self._given: dict[Target, set[str]] = defaultdict(set)
        # Flexible sets, as read since their model last changed. That takes two calls for each VM.
        self._flexible: dict[Target, Target] = {}
        # The `vm_id` of each VM that its set had when this run last changed the model.
        self._older: dict[Target, set[str]] = {}
        # The versions that this run has given to each target, in lower case.
        self._versions: dict[Target, set[str]] = defaultdict(set)

    @contextmanager
    def doing(self, what: str) -> Iterator[None]:
        self._say(what)
        with explaining(what):
            yield

    def change(self, target: Target, resource: Compute, goal: Goal) -> None:
        if goal.version is not None:
            self._versions[target].add(goal.version.lower())

        def body_for(now: Compute) -> Json:
            self._require_known_version(target, now)
            patch = patch_for(now, goal)
            if patch.body:
                self._say(f"{now.name}: {', '.join(patch.changes)}")
            if patch.body and isinstance(now, ScaleSet):
                self._prepare_model(target, now)
            return patch.body

        with explaining(f"change {resource.name}"):
            try:
                self._write(resource, body_for)
            except Gone:
                # A set may have scaled in meanwhile.
                if resource is target.owner or self._exists(resource):
                    raise

    def roll(self, target: Target, proof: Proof, *, only_first: bool = False) -> None:
        """Give the set's model to the VMs that lack only our changes: one VM, then batches."""
        given = self._given[target]
        while target.takes_model and not (only_first and given) and (due := self._due(target)):
            with explaining(f"read {target.name}"):
                owner = self._arm.read(target.owner.compute_id)
            self._require_known_version(target, owner)
            if given:
                self._apply(target, due[:INSTANCES_AT_ONCE], owner.version)
                continue
            first = self._best_first(due, owner.version)
            with proof(first):
                self._apply(target, [first], owner.version)

    def _require_known_version(self, target: Target, now: Compute) -> None:
        """A second operator's run may have overtaken this one, whose plan would undo it."""
        planned = {each.version.lower() for each in target.resources}
        if now.version.lower() not in planned | self._versions[target]:
            raise Halt(f"Someone else has changed the agent of {now.name} since the plan was made.")

    def _best_first(self, vms: Sequence[Vm], version: str) -> Vm:
        # A VM that an earlier run gave this version would prove nothing.
        return min(vms, key=lambda vm: (vm.has_run(version), self._reports.rank_as_first(vm)))

    @contextmanager
    def watching(self, vm: Vm) -> Iterator[None]:
        """The proof that Azure alone can give: the VM still runs, on the same image."""
        yield
        with explaining(f"read {vm.name}"), suppress(Gone):
            now = self._arm.read_vm(vm.compute_id)
            # Microsoft says that `latest` is resolved only by a reimage or for a new VM.
            if now.profile.image.get("exactVersion") != vm.profile.image.get("exactVersion"):
                raise Halt(
                    f"Azure gave {vm.name} a new image with the model. No other VM was "
                    "touched. Pin the set's image to the version that its VMs run."
                )
            if not (now.running or now.deleting):
                raise Halt(
                    f"{vm.name} stopped while it was being changed. No other VM was touched."
                )

    @contextmanager
    def in_manual(self, target: Target) -> Iterator[None]:
        """Azure upgrades no VM meanwhile. The old policy comes back even after a failure."""
        try:
            self._pause(target)
            yield
            self.roll(target, self.watching)
        except Failure as failure:
            if not isinstance(failure, Halt):
                # Azure would upgrade the VMs that are behind, so they get one more try.
                with suppress(Failure, ArmFailure):
                    self.roll(target, self.watching)
            try:
                self._resume(target)
            except Failure as stuck:
                raise Failure(f"{failure}\n{stuck}") from None
            raise
        self._resume(target)

    def _pause(self, target: Target) -> None:
        def body_for(now: Compute) -> Json:
            if not isinstance(now, ScaleSet) or now.upgrade_policy.mode == MANUAL:
                return {}
            self._say(f"{now.name}: set the upgrade policy to {MANUAL}")
            fresh = self._arm.with_vms(now)
            rollout = up_to_date(fresh, self._gallery.rollout(now))
            if reason := next(why_not_change(fresh, rollout), ""):
                raise Halt(reason)
            self._gallery.save_rollout(now, rollout)
            return pausing(now)

        with explaining(f"set the upgrade policy of {target.name} to {MANUAL}"):
            self._write(target.owner, body_for)

    def _resume(self, target: Target) -> None:
        def body_for(now: Compute) -> Json:
            if not (isinstance(now, ScaleSet) and target.scale_set):
                return {}
            if target.upgrades_itself and now.usual_policy.mode == MANUAL:
                raise Failure(
                    f"Someone has removed its {POLICY_TAG} tag, or chosen {MANUAL}. When every VM "
                    f"has the set's latest model, run `{az_resume(target.scale_set)}`."
                )
            if not now.is_paused:
                return {}
            mode = now.usual_policy.mode
            if now.upgrade_policy.mode == MANUAL and (lagging := self._lagging(target, now)):
                raise Failure(
                    f"Under {mode}, Azure would upgrade {listed(lagging)}, and might restart or "
                    f"replace them. To accept that, run `{az_resume(now)}`."
                )
            self._say(f"{now.name}: put the upgrade policy back to {mode}")
            return resuming(now)

        def attempt() -> None:
            with explaining("put the upgrade policy back"):
                self._write(target.owner, body_for)

        # A set that stays in Manual stops getting its owner's changes, so this is tried twice.
        with suppress(Failure):
            attempt()
            return
        try:
            attempt()
        except Failure as failure:
            raise Failure(
                f"{target.name} still has the {MANUAL} upgrade policy. {failure}"
            ) from None

    def _lagging(self, target: Target, scale_set: ScaleSet) -> list[str]:
        """The VMs that the set's usual policy might restart or replace."""
        now = self._arm.with_vms(scale_set)
        exposed = at_azures_mercy(now, up_to_date(now, self._gallery.rollout(scale_set)))
        # A Flexible set's VM may not say that it is behind, but one that was just added is not.
        older = self._older.get(target)
        starting = {
            vm
            for vm in exposed
            if older and vm.vm_id not in older and not vm.running
            if vm.version.lower() == scale_set.version.lower()
        }
        behind = [vm for vm in exposed if vm.behind or (scale_set.flexible and vm not in starting)]
        return [vm.name for vm in behind or self._due(target)]

    def _prepare_model(self, target: Target, now: ScaleSet) -> None:
        if (mode := now.upgrade_policy.mode) != MANUAL:
            raise Halt(f"Someone has just given {target.name} the {mode} upgrade policy.")
        if target.takes_model:
            fresh = self._arm.with_vms(now)
            self._gallery.save_rollout(now, up_to_date(fresh, self._gallery.rollout(now)))
            self._older[target] = {vm.vm_id for vm in fresh.vms}
            self._given[target].clear()
            self._flexible.pop(target, None)

    def _write(self, resource: Compute, body_for: Callable[[Compute], Json]) -> None:
        for tries_left in reversed(range(WRITE_TRIES)):
            now = self._arm.read(resource.compute_id)
            try:
                if body := body_for(now):
                    self._arm.patch(now, body)
                return
            except ArmFailure as failure:
                if failure.status != HTTPStatus.PRECONDITION_FAILED or not tries_left:
                    raise

    def _exists(self, resource: Compute) -> bool:
        with suppress(Gone):
            return bool(self._arm.read(resource.compute_id))
        return False

    def _apply(self, target: Target, vms: Sequence[Vm], version: str) -> None:
        with self.doing(f"update {listed(vm.name for vm in vms)} to the scale set's latest model"):
            # Azure runs a version only once, so an agent that has this one is not restarted.
            self._reports.await_calm([vm for vm in vms if not vm.has_run(version)])
            try:
                self._arm.apply_model(target.owner.compute_id, vms)
            except ArmFailure:
                # The set may have deleted one of these VMs since it was read.
                self._flexible.pop(target, None)
                raise
        self._given[target].update(vm.vm_id for vm in vms)

    def _due(self, target: Target) -> list[Vm]:
        with explaining(f"read {target.name}"):
            owner = self._arm.read(target.owner.compute_id)
            if not (now := self._flexible.get(target)):
                now = self._arm.with_vms(owner)
        if not target.uniform:
            self._flexible[target] = now
        saved = self._gallery.rollout(owner)
        # A Flexible set's VM may not say that it is behind, so each is taken to be.
        waiting = (vm for vm in now.vms if vm.vm_id not in self._given[target])
        behind = [vm for vm in waiting if vm.behind or not target.uniform]
        is_changed = isinstance(owner, ScaleSet) and saved.model != fingerprint(owner)
        if is_changed and any(vm.vm_id in saved.vms for vm in behind):
            raise Halt(
                f"Someone else has changed the model of {target.name}, and applying that could "
                "restart its VMs."
            )
        rollout = up_to_date(now, saved)
        return [vm for vm in behind if not why_left_alone(now, vm, rollout)]


@contextmanager
def explaining(what: str) -> Iterator[None]:
    try:
        yield
    except ArmFailure as failure:
        cause = "Azure says"
        if failure.status is None:
            cause = "Azure did not answer"
        elif failure.status == HTTPStatus.FORBIDDEN:
            cause = "Your Azure account lacks a permission"
        raise Failure(f"Stopped at `{what}`. {cause}: {one_line(str(failure))}") from None
