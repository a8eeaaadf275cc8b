"""Places an agent's VM by what ARM says, from bindings held in memory and in the store."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Final
from weakref import WeakValueDictionary

from azure.core.credentials import TokenCredential

from forewarn_contract.arm.ids import ComputeId
from forewarn_contract.refusals import Unavailable
from forewarn_control.core.state.rows import Placement, Presence
from forewarn_control.identity.access import Caller
from forewarn_control.identity.arm.claim import Claim, admits
from forewarn_control.identity.arm.limits import Allowance, Memo
from forewarn_control.identity.arm.presence import PresenceCheck
from forewarn_control.identity.arm.reader import ArmFault, ArmReader
from forewarn_control.identity.arm.refusals import Refusals
from forewarn_control.storage.model import (
    Conflict,
    Delete,
    Expect,
    Put,
    Span,
    Store,
    StoreError,
    Table,
)
from forewarn_control.storage.rows.bindings import PARTITION, Binding, row_key
from forewarn_protocol.sync import GROUP_TAG, VmFacts

REFRESH_S: Final = 15 * 60
# A VM outside a scale set costs an ARM read of its own. An instance makes this many such reads in
# each REFRESH_S. Past that, it refreshes a VM only after SINGLE_REFRESH_S, or for a new tag.
SINGLE_REFRESHES: Final = 100
SINGLE_REFRESH_S: Final = 3 * 3600
MAX_AGE_S: Final = 6 * 3600
# How long one instance has to read ARM before another may try. Longer than a listing may take.
LEASE_S: Final = 75
# How often an instance that is serving a stale binding looks for a newer one.
STALE_RECHECK_S: Final = 10
# How long a request with no binding waits for the thread that is getting it.
WAIT_S: Final = 3
# A set is listed again once single look-ups have cost about as many calls as that will.
VMS_PER_PAGE: Final = 50
PRUNE_INTERVAL_S: Final = 24 * 3600

log = logging.getLogger("forewarn.arm")


@dataclass
class _Slot:
    """This instance's copy of one binding. Only the holder of `lock` changes it."""

    source: ComputeId
    lock: threading.Lock = field(default_factory=threading.Lock)
    binding: Binding | None = None
    etag: str | None = None
    recheck_at: float = 0


class ArmDirectory:
    def __init__(
        self,
        store: Store,
        arm_url: str,
        credential: TokenCredential,
        subscription_id: str,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._store = store
        self._subscription_id = subscription_id
        self._clock = clock
        self._reader = ArmReader(arm_url, credential, subscription_id, clock)
        self._presence = PresenceCheck(self._reader, subscription_id, clock)
        self._refusals = Refusals(clock)
        self._lock = threading.Lock()
        # A slot is kept only once it has admitted a caller, so invented names cost no memory.
        self._slots: WeakValueDictionary[str, _Slot] = WeakValueDictionary()
        self._kept: Memo[_Slot] = Memo(clock)
        self._singles = Allowance(SINGLE_REFRESHES, REFRESH_S / SINGLE_REFRESHES, clock)
        self._prune_at = 0.0

    def place(self, caller: Caller, vm: VmFacts) -> Placement:
        principal_id, claim = caller.principal_id, Claim.of(vm, self._subscription_id)
        key = claim.source.key
        with self._lock:
            slot = self._slots.setdefault(key, _Slot(claim.source))
        held = self._admitting(slot, principal_id, claim)
        if held and self._clock() < max(
            held.read_at + self._fresh_s(slot, held, vm), slot.recheck_at
        ):
            return held.placement
        self._refusals.check_recent(principal_id, claim)
        if not slot.lock.acquire(timeout=0 if held else WAIT_S):
            if held:
                return held.placement
            raise _busy()
        try:
            binding = self._settle(slot, principal_id, claim)
        finally:
            slot.lock.release()
        self._kept.put(key, slot, MAX_AGE_S)
        self._refusals.note_admitted(principal_id)
        return binding.placement

    def presence(self, vms: Collection[VmFacts]) -> Mapping[str, Presence]:
        return self._presence.of(vms)

    def prune(self) -> None:
        """Once a day, delete the bindings that are too old to serve."""
        now = self._clock()
        if now < self._prune_at:
            return
        for row in self._store.query(Table.HISTORY, Span.only(PARTITION)):
            binding = Binding.decode(row.data)
            if binding is None or not self._is_servable(binding):
                with suppress(Conflict):
                    self._store.transact(Table.HISTORY, PARTITION, [Delete(row.key, row.etag)])
        self._prune_at = now + PRUNE_INTERVAL_S

    def _fresh_s(self, slot: _Slot, held: Binding, vm: VmFacts) -> float:
        if not slot.source.is_vm or self._singles.left():
            return REFRESH_S
        # The agent's word is only a hint. In an availability set, the set's tag is what counts.
        hinted = Placement(slot.source.group_given({GROUP_TAG: vm.group_tag}), slot.source.key)
        is_retagged = hinted.scope == held.placement.scope and hinted != held.placement
        return REFRESH_S if is_retagged else SINGLE_REFRESH_S

    def _admitting(self, slot: _Slot, principal_id: str, claim: Claim) -> Binding | None:
        binding = slot.binding
        if binding and self._is_servable(binding) and admits(binding, principal_id, claim):
            return binding
        return None

    def _is_servable(self, binding: Binding) -> bool:
        return self._clock() - binding.read_at <= MAX_AGE_S

    def _settle(self, slot: _Slot, principal_id: str, claim: Claim) -> Binding:
        # The thread that this one waited for has probably done the work.
        held = self._admitting(slot, principal_id, claim)
        if held and not self._is_due(held):
            return held
        try:
            self._load(slot)
            held = self._admitting(slot, principal_id, claim)
            if held and self._is_due(held):
                slot.recheck_at = self._clock() + STALE_RECHECK_S
                self._refresh(slot, held)
                held = self._admitting(slot, principal_id, claim)
            return held or self._enrol(slot, principal_id, claim)
        except (StoreError, Conflict) as error:
            slot.recheck_at = self._clock() + STALE_RECHECK_S
            if held := self._admitting(slot, principal_id, claim):
                return held
            if isinstance(error, Conflict):
                raise _busy() from error
            log.warning("Storage failed: %s", error)
            raise Unavailable("storage_failed", "The control plane's storage failed.") from error

    def _is_due(self, binding: Binding) -> bool:
        return self._clock() - binding.read_at >= REFRESH_S

    def _refresh(self, slot: _Slot, stale: Binding) -> None:
        if self._clock() < max(stale.busy_until, stale.retry_at):
            return
        self._take_lease(slot, stale)
        if slot.source.is_vm and self._singles.left():
            self._singles.spend()
        read = self._reader.read_vm if slot.source.is_vm else self._reader.read_scale_set
        try:
            fresh = read(slot.source)
        except ArmFault as fault:
            fresh = replace(stale, retry_at=self._clock() + fault.wait_s)
        # What ARM has just said holds on this instance even if it cannot be stored.
        slot.binding = fresh
        self._save(slot, fresh)

    def _enrol(self, slot: _Slot, principal_id: str, claim: Claim) -> Binding:
        """Look up a VM that no binding admits. Nothing is written until ARM vouches for it."""
        known = slot.binding
        if known and self._clock() < known.busy_until:
            raise _busy()
        proof = self._prove(principal_id, claim)
        binding = replace(proof, added=1)
        if known and not slot.source.is_vm and self._is_servable(known):
            # The group stays as it is until the refresh, when every instance sees it change.
            machines = {**known.machines, **proof.machines}
            binding = replace(known, machines=machines, added=known.added + 1)
        slot.binding = binding
        worth_listing = binding.added > len(binding.machines) // VMS_PER_PAGE
        if not slot.source.is_vm and worth_listing and self._clock() >= binding.retry_at:
            binding = self._with_whole_set(slot, binding, proof)
        self._save(slot, binding)
        return binding

    def _with_whole_set(self, slot: _Slot, binding: Binding, proof: Binding) -> Binding:
        self._take_lease(slot, binding)
        try:
            listed = self._reader.read_scale_set(slot.source) or binding
        except ArmFault as fault:
            return replace(binding, retry_at=self._clock() + fault.wait_s)
        # A list can lag behind the VM's own document.
        return replace(binding, machines={**listed.machines, **proof.machines}, added=0)

    def _take_lease(self, slot: _Slot, binding: Binding) -> None:
        """Raises Conflict if another instance was first."""
        self._save(slot, replace(binding, busy_until=self._clock() + LEASE_S))

    def _prove(self, principal_id: str, claim: Claim) -> Binding:
        self._refusals.check_recent(principal_id, claim)
        self._refusals.check_allowance(principal_id)
        try:
            proof = self._reader.read_vm(claim.vm)
        except ArmFault as fault:
            if fault.arm_status == HTTPStatus.BAD_REQUEST:
                self._refusals.charge(principal_id)
            raise
        if proof is None or not admits(proof, principal_id, claim):
            raise self._refusals.refuse(principal_id, claim)
        return proof

    def _load(self, slot: _Slot) -> None:
        row = self._store.get(Table.HISTORY, PARTITION, row_key(slot.source))
        if row is None:
            slot.binding = slot.etag = None
        elif row.etag != slot.etag:
            slot.binding, slot.etag = Binding.decode(row.data), row.etag

    def _save(self, slot: _Slot, binding: Binding | None) -> None:
        key = row_key(slot.source)
        if binding:
            put = Put(key, binding.encode(), slot.etag or Expect.ABSENT)
            slot.etag = self._store.transact(Table.HISTORY, PARTITION, [put])[key]
        elif slot.etag:
            self._store.transact(Table.HISTORY, PARTITION, [Delete(key, slot.etag)])
            slot.etag = None
        slot.binding = binding


def _busy() -> Unavailable:
    return Unavailable(
        "arm_unavailable", "Azure Resource Manager has yet to answer about this VM. Call again."
    )
