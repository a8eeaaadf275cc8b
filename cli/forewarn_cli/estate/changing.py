"""Carrying out a plan. Each change is checked again, against a fresh read, as it is made."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Final

from forewarn_cli.estate.arm import Arm, side_by_side
from forewarn_cli.estate.edits import patch_for
from forewarn_cli.estate.gallery import Gallery
from forewarn_cli.estate.joining import version_for
from forewarn_cli.estate.plan import Edit, Plan, Work, scope_of
from forewarn_cli.estate.reports import Reports
from forewarn_cli.estate.resources import Resource, Target, last_part
from forewarn_cli.estate.safety import up_to_date, why_left_alone, why_not_write
from forewarn_cli.failures import Failure
from forewarn_cli.output import one_line
from forewarn_contract.arm.client import ArmFailure, Gone
from forewarn_contract.wording import counted, listed

# Another writer, such as autoscale, may change a resource between our read and our write.
WRITE_TRIES: Final = 3
INSTANCES_AT_ONCE: Final = 50


class Changer:
    def __init__(
        self, arm: Arm, gallery: Gallery, reports: Reports, say: Callable[[str], None]
    ) -> None:
        self._arm = arm
        self._gallery = gallery
        self._reports = reports
        self._say = say

    def make_identities(self, plan: Plan) -> None:
        for each in plan.identities:
            with self._doing(f"create the identity {last_part(each.id)}"):
                self._gallery.make_identity(each)

    def publish(self, plan: Plan) -> None:
        if plan.versions:
            with self._doing(f"publish {counted(len(plan.versions), 'package')}"):
                for os in {each.contents.os for each in plan.versions}:
                    self._gallery.define(os)
                side_by_side(self._gallery.publish, plan.versions)

    def join(self, plan: Plan, group: str) -> None:
        scopes = defaultdict(list)
        for work in plan.work:
            scopes[scope_of(work.target, group)].append(work)
        side_by_side(self._join_together, scopes.values())
        self._delete_unused(plan)

    def leave(self, plan: Plan) -> list[Resource]:
        """Returns the VMs that were silent, and so are still in their group."""

        def make(edits: Callable[[Work], Sequence[Edit]]) -> None:
            every = [(work.target, edit) for work in plan.work for edit in edits(work)]
            # Sets first, so that they add no VM meanwhile that has the agent.
            for is_vm in (False, True):
                these = [each for each in every if each[1].resource.id.is_vm == is_vm]
                side_by_side(lambda each: self._edit(*each), these)

        make(lambda work: work.edits)
        silent = []
        if awaited := [vm for work in plan.work for vm in work.awaited]:
            with self._doing(f"wait for {counted(len(awaited), 'VM')} to retire"):
                silent = self._reports.await_retirement(awaited)
        make(lambda work: work.detachments)
        self._delete_unused(plan)
        make(lambda work: work.last_edits)
        return silent

    def _join_together(self, peers: Sequence[Work]) -> None:
        """One VM goes first, so that a bad config cannot take its whole group out of service."""
        ahead = {vm: version_for(work, vm) for work in peers for vm in work.ahead}
        # Or each run after a first VM had failed would try the same config on one more.
        if 0 < len(ahead) < sum(len(work.awaited) for work in peers):
            first = self._reports.soundest(ahead)
            with self._doing(f"wait for {first.name} to report, before the rest"):
                self._reports.await_agents({first: ahead[first]})
        edits = [(work, edit) for work in peers for edit in work.edits]
        for work, edit in edits:
            if not edit.resource.id.is_vm:
                self._patch(work.target, edit)
                self._roll(work.target, partial(self._prove, work))
        of_vms = [(work, edit) for work, edit in edits if edit.resource.id.is_vm]
        for work, edit in of_vms[:1]:
            self._patch(work.target, edit)
            if of_vms[1:]:
                self._prove(work, edit.resource)
        side_by_side(lambda each: self._patch(each[0].target, each[1]), of_vms[1:])
        for work in peers:
            self._await_all(work)

    def _prove(self, work: Work, vm: Resource) -> None:
        with self._doing(f"wait for {vm.name} to report, before the rest"):
            self._reports.await_new_agent(self._arm.read(vm.id), version_for(work, vm))

    def _await_all(self, work: Work) -> None:
        with self._doing(f"wait for the VMs of {work.target.name} to report"):
            planned = {vm.vm_id: vm for vm in work.target.vms}
            left = {vm.vm_id for vms in work.left.values() for vm in vms}
            # One that the set has added since has the set's version.
            self._reports.await_agents(
                {
                    vm: version_for(work, planned.get(vm.vm_id, work.target.owner))
                    for vm in self._arm.reread(work.target).vms
                    if vm.running and vm.vm_id not in left
                }
            )

    def _edit(self, target: Target, edit: Edit) -> None:
        self._patch(target, edit)
        self._roll(target)

    def _patch(self, target: Target, edit: Edit) -> None:
        if not edit.changes:
            return
        with self._doing(f"{edit.resource.name}: {', '.join(edit.changes)}"):
            for tries_left in reversed(range(WRITE_TRIES)):
                try:
                    self._try_patch(target, edit)
                    break
                except ArmFailure as failure:
                    if failure.status != HTTPStatus.PRECONDITION_FAILED or not tries_left:
                        raise

    def _try_patch(self, target: Target, edit: Edit) -> None:
        try:
            now = self._arm.read(edit.resource.id)
        except Gone:
            if edit.resource is target.owner:
                raise
            return
        if reason := why_not_write(now):
            raise Failure(reason)
        if target.uniform:
            seen = up_to_date(self._arm.with_vms(now), self._gallery.rollout(now))
            self._gallery.save_rollout(now, seen)
        if body := patch_for(now, edit.goal).body:
            self._arm.patch(now, body)

    def _roll(self, target: Target, prove: Callable[[Resource], None] | None = None) -> None:
        """Bring up to the model those of a Uniform set's instances that lack only our changes."""
        if not target.uniform:
            return
        done: set[str] = set()
        while due := self._due(target, done):
            batch = due[: INSTANCES_AT_ONCE if done else 1]
            with self._doing(f"apply the set's model to {listed(vm.name for vm in batch)}"):
                self._arm.apply_model(target.owner.id, batch)
                if not done:
                    self._require_same_image(batch[0])
            if prove and not done and due[1:]:
                prove(batch[0])
            done |= {vm.vm_id for vm in batch}
        self._gallery.end_rollout(target.owner)

    def _due(self, target: Target, done: set[str]) -> list[Resource]:
        with explaining(f"read {target.name}"):
            now = self._arm.reread(target)
        saved = self._gallery.rollout(now.owner)
        rollout = up_to_date(now, saved)
        behind = [vm for vm in now.vms if vm.behind and vm.vm_id not in done]
        if saved.model != rollout.model and any(vm.vm_id in saved.vms for vm in behind):
            raise Failure(
                f"Someone else has changed the model of {target.name}, and applying that could "
                "restart its VMs."
            )
        return [vm for vm in behind if not why_left_alone(now, vm, rollout)]

    def _require_same_image(self, before: Resource) -> None:
        """Microsoft says that `latest` is resolved only by a reimage or for a new VM."""
        path = ("storageProfile", "imageReference", "exactVersion")
        with suppress(Gone):
            if self._arm.read(before.id).setting(*path) != before.setting(*path):
                raise Failure(
                    f"Azure gave {before.name} a new image with the model. No other VM was "
                    "touched. Pin the set's image to the version that its VMs run."
                )

    def _delete_unused(self, plan: Plan) -> None:
        for version in plan.unused_versions:
            with self._doing(f"delete the package {last_part(version)}"):
                self._gallery.delete_version(version)
        for identity in plan.unused_identities:
            with self._doing(f"delete the identity {last_part(identity)}"):
                self._gallery.delete_identity(identity)

    @contextmanager
    def _doing(self, what: str) -> Iterator[None]:
        self._say(what)
        with explaining(what):
            yield


@contextmanager
def explaining(what: str) -> Iterator[None]:
    try:
        yield
    except ArmFailure as failure:
        cause = "Azure says"
        if failure.status is None:
            cause = "Azure did not answer"
        elif failure.status == HTTPStatus.FORBIDDEN:
            cause = "Your Azure account lacks a right"
        raise Failure(f"Stopped at `{what}`. {cause}: {one_line(str(failure))}") from None
