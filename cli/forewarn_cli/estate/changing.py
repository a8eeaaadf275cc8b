"""Carrying out a plan. Each set of peers goes by itself, so that one failure stops no others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from forewarn_cli.estate.arm import Arm, side_by_side
from forewarn_cli.estate.gallery import Gallery
from forewarn_cli.estate.joining import version_for
from forewarn_cli.estate.plan import Edit, Plan, Work
from forewarn_cli.estate.reports import Reports
from forewarn_cli.estate.writing import INSTANCES_AT_ONCE, Halt, Writer, explaining
from forewarn_cli.failures import Failure
from forewarn_cli.subscription.marks import last_part
from forewarn_cli.subscription.resources import Compute, Vm
from forewarn_contract.wording import counted

Peers = Sequence[Work]
# Why each scope failed. Those that succeeded are left out.
Failures = dict[str, str]


class Changer:
    def __init__(
        self, arm: Arm, gallery: Gallery, reports: Reports, say: Callable[[str], None]
    ) -> None:
        self._arm = arm
        self._gallery = gallery
        self._reports = reports
        self._writer = Writer(arm, gallery, reports, say)
        self._doing = self._writer.doing
        # By scope: the identities that this run has made.
        self._made: dict[str, str] = {}
        # The VMs that were silent when they should have retired, and so are still in their group.
        self.silent: list[Vm] = []

    def make_identities(self, plan: Plan) -> None:
        for each in plan.identities:
            with self._doing(f"create the identity {last_part(each.id)}"):
                self._gallery.make_identity(each)
            self._made[each.scope] = each.id

    def join(self, plan: Plan, *, publish_only: bool) -> Failures:
        with explaining("define the application"):
            for os in {each.contents.os for each in plan.versions}:
                self._gallery.define(os)

        def join(peers: Peers) -> None:
            if versions := [each for each in plan.versions if each.scope == peers[0].scope]:
                with self._doing(f"publish {counted(len(versions), 'package')}"):
                    side_by_side(self._gallery.publish, versions)
            if not publish_only:
                self._join(peers, [each.id for each in versions])

        failures = _each(plan, join)
        self._delete_unused(plan, lambda scopes: scopes.isdisjoint(failures))
        return failures

    def leave(self, plan: Plan) -> Failures:
        def leave(peers: Peers) -> None:
            with self._changing(peers):
                self._edit_all(peers, lambda work: work.edits)
                if awaited := [vm for work in peers for vm in work.awaited]:
                    with self._doing(f"wait for {counted(len(awaited), 'VM')} to retire"):
                        self.silent += self._reports.await_retirement(awaited)
                self._edit_all(peers, lambda work: work.detachments)
                self._delete_unused(plan, lambda scopes: scopes == {peers[0].scope})
                self._edit_all(peers, lambda work: work.last_edits)

        failures = _each(plan, leave)
        self._delete_unused(plan, lambda scopes: len(scopes) > 1 and scopes.isdisjoint(failures))
        return failures

    @contextmanager
    def _changing(self, peers: Peers) -> Iterator[None]:
        with ExitStack() as stack:
            for work in peers:
                if work.needs_manual:
                    stack.enter_context(self._writer.in_manual(work.target))
            with explaining(f"change {peers[0].target.name}"):
                yield
        self._end_rollouts(peers)

    def _end_rollouts(self, peers: Peers) -> None:
        for work in peers:
            if work.target.takes_model:
                self._gallery.end_rollout(work.target.owner)

    def _join(self, peers: Peers, published: Sequence[str]) -> None:
        """One VM goes first, so that a bad config cannot take its whole group out of service."""
        of_vms = [(w, edit) for w in peers for edit in w.edits if isinstance(edit.resource, Vm)]
        taken_back = None
        with self._changing(peers):
            touched: set[Compute] = {each for w in peers for each in (w.target.owner, *w.ahead)}
            try:
                with explaining(f"change {peers[0].target.name}"):
                    rest = self._change_first(peers, of_vms, touched)
            except Failure as failure:
                self._take_back(peers, touched, failure)
                taken_back = failure
            else:
                self._edit_vms(rest)
                for work in peers:
                    if work.changes_set:
                        self._writer.roll(work.target, partial(self._proof, work))
        if taken_back:
            self._delete_taken_back(peers, published)
            raise Failure(f"{taken_back}\nThe change was undone.")
        for work in peers:
            self._await_all(work)

    def _change_first(
        self, peers: Peers, of_vms: list[tuple[Work, Edit]], touched: set[Compute]
    ) -> list[tuple[Work, Edit]]:
        """Returns the edits to VMs that are left to make."""
        ahead = {vm: version_for(work, vm) for work in peers for vm in work.ahead}
        # Without this wait, each run after a crash would try the same config on one more VM.
        if 0 < len(ahead) < sum(len(work.awaited) for work in peers):
            first = self._reports.soundest(ahead)
            with self._doing(f"wait for {first.name} to report, before changing any other VM"):
                self._reports.await_agents({first: ahead[first]})
        for work in peers:
            for edit in work.edits:
                if not isinstance(edit.resource, Vm):
                    self._writer.change(work.target, edit.resource, edit.goal)
            if work.changes_set and work.target.uniform:
                self._writer.roll(work.target, partial(self._proof, work), only_first=True)
        by_vm = {e.resource: (w, e) for w, e in of_vms if isinstance(e.resource, Vm)}
        if by_vm:
            first = min(by_vm, key=self._reports.rank_as_first)
            work, edit = by_vm.pop(first)
            touched.add(first)
            with self._proof(work, first):
                self._edit_vms([(work, edit)])
        return list(by_vm.values())

    @contextmanager
    def _proof(self, work: Work, vm: Vm) -> Iterator[None]:
        """The VM was not restarted, and its new agent reports that all is well."""
        began, had_agent = self._reports.status().time, bool(self._reports.member(vm))
        with self._writer.watching(vm):
            yield
        holder = vm if vm in work.goals else work.target.owner
        version = version_for(work, holder)
        try:
            with self._doing(f"wait for {vm.name} to report, before changing any other VM"):
                now = self._arm.read_vm(vm.compute_id)
                self._reports.await_new_agent(now, version, had_agent=had_agent)
        finally:
            if (member := self._reports.member(vm)) and member.vm.booted_at > began:
                raise Halt(
                    f"{vm.name} restarted while it was being changed. No other VM was touched. "
                    "Find the cause in its activity log before you go on."
                )

    def _take_back(self, peers: Peers, touched: set[Compute], failure: Failure) -> None:
        """Returns only if all is as it was. Otherwise it raises Halt, with `failure`'s words."""
        undos = [(w, r, undo) for w in peers for r, undo in w.undo.items() if r in touched]
        is_halted = isinstance(failure, Halt)
        try:
            with explaining("undo the change"):
                for work, resource, undo in undos:
                    if not (is_halted and isinstance(resource, Vm)):
                        self._writer.change(work.target, resource, undo.first)
                is_stuck = any(w.changes_set and w.target.owner not in w.undo for w in peers)
                has_way_back = any(undo.first.version is not None for _, _, undo in undos)
                if not (is_halted := is_halted or is_stuck or not has_way_back):
                    self._roll_all(peers)
                    for work, resource, undo in undos:
                        self._writer.change(work.target, resource, undo.last)
                    self._roll_all(peers)
        except Failure as second:
            raise Halt(f"{failure}\nThe change could not be fully undone. {second}") from None
        if is_halted:
            raise Halt(str(failure))

    def _delete_taken_back(self, peers: Peers, published: Sequence[str]) -> None:
        """Keeps any package or identity that is in use, as by a VM that the set added meanwhile."""
        now = [each for work in peers for each in self._arm.reread(work.target).resources]
        used = {each.lower() for holder in now for each in (holder.version, *holder.identities)}
        identity = self._made.get(peers[0].scope, "")
        self._delete(
            [each for each in published if each.lower() not in used],
            [identity] if identity and identity.lower() not in used else [],
        )

    def _await_all(self, work: Work) -> None:
        with self._doing(f"wait for the VMs of {work.target.name} to report"):
            planned: dict[str, Compute] = {vm.vm_id: vm for vm in work.target.vms}
            left = {vm.vm_id for vms in work.left.values() for vm in vms}
            # A VM that the set has added since has the set's version.
            self._reports.await_agents(
                {
                    vm: version_for(work, planned.get(vm.vm_id, work.target.owner))
                    for vm in self._arm.reread(work.target).vms
                    if vm.running and vm.vm_id not in left
                }
            )

    def _edit_all(self, peers: Peers, edits: Callable[[Work], Sequence[Edit]]) -> None:
        every = [(work, edit) for work in peers for edit in edits(work)]
        # Sets first, so that they add no VM meanwhile that has the agent.
        for work, edit in every:
            if not isinstance(edit.resource, Vm):
                self._writer.change(work.target, edit.resource, edit.goal)
        self._edit_vms([each for each in every if isinstance(each[1].resource, Vm)])
        # `in_manual` gives a Flexible set's VMs the model once, at the end.
        self._roll_all([work for work in peers if edits(work) and work.target.uniform])

    def _edit_vms(self, edits: Sequence[tuple[Work, Edit]]) -> None:
        def change(work: Work, edit: Edit) -> None:
            self._writer.change(work.target, edit.resource, edit.goal)

        for start in range(0, len(edits), INSTANCES_AT_ONCE):
            batch = edits[start : start + INSTANCES_AT_ONCE]
            self._reports.await_calm([e.resource for _, e in batch if isinstance(e.resource, Vm)])
            side_by_side(lambda each: change(*each), batch)

    def _roll_all(self, peers: Peers) -> None:
        for work in peers:
            if work.changes_set and work.target.uniform:
                self._writer.roll(work.target, self._writer.watching)

    def _delete_unused(self, plan: Plan, is_free: Callable[[set[str]], bool]) -> None:
        self._delete(
            [each for each, scopes in plan.unused_versions.items() if is_free(scopes)],
            [each for each, scopes in plan.unused_identities.items() if is_free(scopes)],
        )

    def _delete(self, versions: Sequence[str], identities: Sequence[str]) -> None:
        for version in versions:
            with self._doing(f"delete the package {last_part(version)}"):
                self._gallery.delete_version(version)
        for identity in identities:
            with self._doing(f"delete the identity {last_part(identity)}"):
                self._gallery.delete_identity(identity)


def _each(plan: Plan, do: Callable[[Peers], None]) -> Failures:
    def attempt(peers: Peers) -> tuple[str, str]:
        try:
            with explaining(f"change {peers[0].target.name}"):
                do(peers)
        except Failure as failure:
            return peers[0].scope, str(failure)
        return peers[0].scope, ""

    return {scope: why for scope, why in side_by_side(attempt, plan.peers) if why}
