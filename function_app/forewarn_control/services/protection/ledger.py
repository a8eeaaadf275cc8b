"""The stored leases: one partition of the live table, with a row for each guarded VM."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from forewarn_contract.records import Record
from forewarn_control.core.protection import Guard
from forewarn_control.services.plane import ControlPlane
from forewarn_control.storage.codec import Codec, key_part
from forewarn_control.storage.model import Conflict, Delete, Expect, Put, Span, Table, Write
from forewarn_control.storage.rows.fleet import current_policy

PARTITION: Final = "leases"
_PREFIX: Final = "l|"
_CODEC: Final = Codec(Guard)


@dataclass(frozen=True)
class Entry:
    guard: Guard
    # None: not stored yet.
    etag: str | None = None


@dataclass(frozen=True)
class Note:
    """A line of history."""

    step: str
    reason: str
    message: str
    actor: str


def load(plane: ControlPlane, vm_id: str) -> Entry | None:
    row = plane.store.get(Table.LIVE, PARTITION, _PREFIX + key_part(vm_id))
    return Entry(_CODEC.decode(row.data), row.etag) if row else None


def load_all(plane: ControlPlane) -> Iterator[Entry]:
    rows = plane.store.query(Table.LIVE, Span.only(PARTITION), Span.prefix(_PREFIX))
    return (Entry(_CODEC.decode(row.data), row.etag) for row in rows)


def save(
    plane: ControlPlane, entry: Entry, guard: Guard | None, notes: Sequence[Note] = ()
) -> None:
    """Replace the entry, unless another caller has. None, or a finished guard, deletes it."""
    key = _PREFIX + key_part(entry.guard.vm_id)
    writes: list[Write] = []
    if guard is None or guard.finished:
        writes += [Delete(key, entry.etag)] if entry.etag else []
    elif guard != entry.guard or notes or not entry.etag:
        writes.append(Put(key, _CODEC.encode(guard), entry.etag or Expect.ABSENT))
    vm = entry.guard
    records = [record(plane, note, vm.group, vm.vm, vm.vm_id) for note in notes]
    if writes:
        plane.commit(PARTITION, writes, records)
    elif records:
        # History alone can conflict only with its own commit.
        with suppress(Conflict):
            plane.commit(PARTITION, [], records)


def record(plane: ControlPlane, note: Note, group: str, vm: str = "", vm_id: str = "") -> Record:
    return Record(
        time=plane.clock(),
        group=group,
        vm=vm,
        vm_id=vm_id,
        policy_version=current_policy(plane.store).version,
        **vars(note),
    )
