"""Finding a VM's row, and moving it out of the live table or between groups."""

from contextlib import suppress
from dataclasses import dataclass, replace

from forewarn_contract.reasons import Reason
from forewarn_control.core.members.reports import leaving_record
from forewarn_control.core.state.rows import Member, Placement
from forewarn_control.services.plane import ControlPlane
from forewarn_control.storage.model import Conflict
from forewarn_control.storage.rows.groups import MEMBER, partition_of
from forewarn_control.storage.rows.kinds import Stored
from forewarn_control.storage.rows.known_vms import (
    KnownVm,
    home_of,
    read_known_vm,
    write_known_vm,
)
from forewarn_protocol.sync import VmFacts


@dataclass(frozen=True)
class Located:
    """Where a VM's report belongs, and what was last known of the VM."""

    placement: Placement
    member: Member | None
    # None: the group has no row for it.
    etag: str | None


def locate(plane: ControlPlane, tagged: Placement, vm: VmFacts) -> Located:
    """A VM stays where its row is, whatever its tag says, and a new VM joins its set."""
    vm_id, is_lone = vm.vm_id.lower(), tagged.scope == vm.resource_id.lower()
    stored = MEMBER.get(plane.store, partition_of(tagged.group), vm_id)
    if stored and stored.value.has_home and not stored.value.is_in_transit:
        return Located(tagged, stored.value, stored.etag)
    known = None if stored else read_known_vm(plane.store, vm)
    if known and known.group != tagged.group:
        stored = MEMBER.get(plane.store, partition_of(known.group), vm_id)
    group = stored.value.group if stored else tagged.group
    home = group if is_lone else home_of(plane.store, tagged.scope, group)
    if stored is None:
        member = known.archived if known else None
        if known is None or known.group != home:
            write_known_vm(plane.store, vm, KnownVm(home, member))
        return Located(replace(tagged, group=home), member, None)
    member = stored.value
    # Its set may have moved while it was away, or just as it was joining.
    if member.is_in_transit or (home != group and not member.picture.events):
        carry(plane, stored, home)
        raise Conflict
    return Located(replace(tagged, group=group), member, stored.etag)


def carry(plane: ControlPlane, stored: Stored[Member], to: str) -> None:
    """Move a row to another group. Whoever finds it in transit finishes the job."""
    member, etag = stored.value, stored.etag
    vm_id, old = member.vm_id, partition_of(member.group)
    if not member.is_in_transit:
        message = f"{member.name} has changed group, to {to}."
        record = leaving_record(member, Reason.MOVED, message, plane.clock())
        member = replace(member, bound_for=to, is_in_transit=True)
        etag = plane.commit(old, [MEMBER.put(vm_id, member, etag)], [record])[MEMBER.key(vm_id)]
    to = member.bound_for
    moved = replace(member, group=to, bound_for="", is_in_transit=False, changed_at=plane.clock())
    with suppress(Conflict):
        plane.commit(partition_of(to), [MEMBER.put(vm_id, moved, None)])
    write_known_vm(plane.store, member.picture.vm, KnownVm(to, moved))
    plane.commit(old, [MEMBER.delete(vm_id, etag)])


def archive(plane: ControlPlane, stored: Stored[Member]) -> None:
    """The copy is written first, so a report that misses the row is sure to find it."""
    member = stored.value
    write_known_vm(plane.store, member.picture.vm, KnownVm(member.group, member))
    plane.commit(partition_of(member.group), [MEMBER.delete(member.vm_id, stored.etag)])
