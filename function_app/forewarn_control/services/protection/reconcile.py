"""Bringing one instance's protection in ARM into line with its stored leases.

Every step reads the row, then ARM, and commits on the row's ETag. So a crash at any point leaves
a row from which the next caller, or the sweep, can go on.
"""

import uuid
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Final

from forewarn_contract.arm.client import ArmFailure, Gone
from forewarn_contract.arm.ids import ComputeId
from forewarn_contract.arm.instances import Instances, Reading
from forewarn_contract.protection import Level, Progress
from forewarn_contract.records import CONTROL_PLANE
from forewarn_control.core.state.leases import LeasedVm, Write
from forewarn_control.services.plane import ControlPlane, retrying
from forewarn_control.services.protection import ledger
from forewarn_control.services.protection.ledger import Note
from forewarn_control.storage.model import Conflict
from forewarn_protocol.steps import Step

# A second write is needed if the first fails its If-Match, or must overtake an earlier write whose
# outcome is unknown.
WRITES_PER_CALL: Final = 2


@dataclass(frozen=True)
class Look:
    leased: LeasedVm
    reading: Reading
    # Stored, and now this caller's to send.
    write: Write | None


class Reconciler:
    def __init__(self, plane: ControlPlane, instances: Instances) -> None:
        self._plane = plane
        self._instances = instances

    def run(self, vm_id: str) -> Look | None:
        """What ARM shows after any write. None if there is no row, or another caller is writing.

        Raises ArmFailure, or Gone once the row of a deleted or replaced VM has been dropped.
        """
        try:
            for _ in range(WRITES_PER_CALL):
                look = retrying(lambda: self._look(vm_id, may_write=True))
                if not look or not look.write:
                    return look
                self._send(look, look.write)
            return retrying(lambda: self._look(vm_id, may_write=False))
        except Gone:
            retrying(lambda: self._drop(vm_id))
            raise

    def _look(self, vm_id: str, *, may_write: bool) -> Look | None:
        entry = ledger.load(self._plane, vm_id)
        if not entry or entry.leased.awaits_answer(self._plane.clock()):
            return None
        leased = entry.leased
        for running in (write for write in leased.writes if write.operation):
            if (progress := self._instances.poll(running.operation)) is not Progress.RUNNING:
                leased = leased.after_answer(running.id, progress)
        reading = self._instances.read(ComputeId.parse(leased.instance))
        if reading.vm_id != vm_id:
            raise Gone(f"Another VM now has the instance id of {leased.vm}.", HTTPStatus.NOT_FOUND)
        now = self._plane.clock()
        notes = [_lifted(leased, reading.level)] if leased.lifted_to(reading.level) else []
        leased, write = leased.at(now).observe(reading.level, now), None
        if may_write and leased.needs_write(now) and not reading.deleting:
            write = Write(id=uuid.uuid4().hex, level=leased.wanted, at=now)
            leased = replace(leased, writes=(*leased.writes, write))
        try:
            ledger.save(self._plane, entry, leased, notes)
        except Conflict:
            # The store's client retries, so a commit can lose to itself.
            stored = ledger.load(self._plane, vm_id)
            if not (write and stored and write in stored.leased.writes):
                raise
        return Look(leased, reading, write)

    def _send(self, look: Look, write: Write) -> None:
        vm_id, instance = look.leased.vm_id, ComputeId.parse(look.leased.instance)
        try:
            operation = self._instances.begin_write(instance, write.level, look.reading.etag)
        except ArmFailure as failure:
            self._note_answer(vm_id, write, None if failure.refused else Progress.UNKNOWN)
            if failure.status != HTTPStatus.PRECONDITION_FAILED:
                raise
        else:
            progress = Progress.RUNNING if operation else Progress.DONE
            self._note_answer(vm_id, write, progress, operation)

    def _note_answer(
        self, vm_id: str, write: Write, progress: Progress | None, operation: str = ""
    ) -> None:
        """A `progress` of None means that ARM refused the write."""

        def attempt() -> None:
            if entry := ledger.load(self._plane, vm_id):
                if progress:
                    leased = entry.leased.after_answer(write.id, progress, operation)
                else:
                    leased = entry.leased.without_write(write.id)
                ledger.save(self._plane, entry, leased)

        retrying(attempt)

    def _drop(self, vm_id: str) -> None:
        if entry := ledger.load(self._plane, vm_id):
            leased = entry.leased
            message = f"{leased.vm} no longer exists, so there is no protection to lift."
            gone = Note(Step.UNPROTECTED, "deleted", message, CONTROL_PLANE)
            ledger.save(self._plane, entry, None, [] if leased.kept.covers(leased.seen) else [gone])


def _lifted(leased: LeasedVm, left: Level) -> Note:
    message = f"The last lease on {leased.vm} ended, and its protection was lifted."
    if left is not Level.NONE:
        message = f"A lease on {leased.vm} ended. It is now protected from {left} only."
    return Note(Step.UNPROTECTED, "lease_ended", message, CONTROL_PLANE)
