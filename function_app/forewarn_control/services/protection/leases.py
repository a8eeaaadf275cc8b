"""Taking, renewing and ending leases, and lifting the protection of those that have ended."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from typing import Final

from forewarn_contract.arm.client import ArmFailure, Gone
from forewarn_contract.arm.ids import ComputeId
from forewarn_contract.arm.instances import Instances
from forewarn_contract.protection import Level, strongest
from forewarn_contract.refusals import Clash, Forbidden, Refusal, Unavailable
from forewarn_control.core.state.leases import Lease, LeasedVm
from forewarn_control.identity.access import Caller
from forewarn_control.services.plane import ControlPlane, retrying
from forewarn_control.services.protection import ledger
from forewarn_control.services.protection.alerts import update_alerts
from forewarn_control.services.protection.ledger import Entry, Note
from forewarn_control.services.protection.reconcile import Reconciler
from forewarn_control.storage.model import Conflict
from forewarn_protocol.clock import iso_time
from forewarn_protocol.steps import Step

# A lease that ARM has not confirmed lapses this long after its caller last asked.
UNCONFIRMED_LEASE_S: Final = 120
MAX_LEASES_PER_VM: Final = 256
# A lift takes up to four reads, from a bucket of 250 that sign-in shares.
VMS_PER_SWEEP: Final = 40
SWEEP_THREADS: Final = 8
# After this a sweep starts on no further VM, so that a slow ARM cannot hold up history and alerts.
SWEEP_BUDGET_S: Final = 10

log = logging.getLogger("forewarn.leases")

_PASSING_STATUSES: Final = (HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)
Change = Callable[[LeasedVm], tuple[LeasedVm, list[Note]]]


class Leases:
    """Each `vm` argument is a LeasedVm with no leases, which says which VM is meant."""

    def __init__(
        self, plane: ControlPlane, instances: Instances | None = None, *, granting: bool = True
    ) -> None:
        """Without `instances` there is no ARM, and so no lease.

        With `granting` off no lease is given or renewed, but those left over are still lifted.
        """
        self._plane = plane
        self._instances = instances
        self._granting = granting

    def take(
        self, caller: Caller, vm: LeasedVm, key: str, level: Level, for_s: float
    ) -> float | None:
        """Take or renew a lease. Returns when it ends, or None until ARM has confirmed it."""
        if not self._granting:
            raise _protection_off()
        reconciler, now = self._reconciler(vm), self._plane.clock

        def ask(leased: LeasedVm) -> tuple[LeasedVm, list[Note]]:
            lease = _own_lease(leased, key, caller) or _new_lease(leased, caller, level)
            if lease.revoked:
                raise Clash("lease_revoked", f"An operator has unprotected {vm.vm}.")
            until = now() + (for_s if lease.confirmed else UNCONFIRMED_LEASE_S)
            return leased.with_lease(key, replace(lease, until=until)), []

        def confirm(leased: LeasedVm) -> tuple[LeasedVm, list[Note]]:
            lease = leased.live_leases.get(key)
            if not lease or lease.confirmed or not leased.assures(lease.level):
                return leased, []
            lease = replace(lease, confirmed=True, until=now() + for_s)
            message = (
                f"{vm.vm} is protected from {lease.level} until {iso_time(lease.until)}, "
                "or for as long as the lease is renewed."
            )
            return leased.with_lease(key, lease), [
                Note(Step.PROTECTED, "leased", message, caller.name)
            ]

        leased = self._edit(vm, ask)
        # A renewal makes no call to ARM, since a thousand busy VMs would use up ARM's limits.
        if not leased.leases[key].confirmed and _looked(reconciler, vm):
            leased = self._edit(vm, confirm)
        lease = leased.live_leases.get(key)
        return lease.until if lease and lease.confirmed else None

    def release(self, caller: Caller, vm: LeasedVm, key: str) -> None:
        """The sweep lifts the protection, so a job that follows at once costs ARM no write."""

        def end(leased: LeasedVm) -> tuple[LeasedVm, list[Note]]:
            if lease := _own_lease(leased, key, caller):
                now = self._plane.clock()
                leased = leased.with_lease(key, replace(lease, until=now)).at(now)
            return leased, []

        self._edit(vm, end)

    def keep(self, caller: Caller, vm: LeasedVm, level: Level) -> bool:
        """Note protection that an operator set for good. Returns whether it is sure to stay."""

        def pin(leased: LeasedVm) -> tuple[LeasedVm, list[Note]]:
            if leased.kept.covers(level):
                return leased, []
            message = f"{caller.name} protected {vm.vm} from {level}, with no end."
            note = Note(Step.PROTECTED, "by_operator", message, caller.name)
            return replace(leased, kept=strongest(leased.kept, level)), [note]

        if self._instances is None:
            # No lift can be on its way, so what the operator read in ARM stands.
            self._edit(replace(vm, seen=level), pin)
            return True
        reconciler = self._reconciler(vm)
        self._edit(vm, pin)
        look = _looked(reconciler, vm)
        return look is not None and look.assures(level)

    def revoke(self, caller: Caller, vm: LeasedVm) -> int:
        """Note that an operator lifted all protection. Returns how many leases that ended."""
        stored, now = ledger.load(self._plane, vm.vm_id), self._plane.clock()
        ending = stored.leased.at(now).live_leases if stored else {}

        def end_all(leased: LeasedVm) -> tuple[LeasedVm, list[Note]]:
            leases = {key: replace(lease, revoked=True) for key, lease in leased.leases.items()}
            message = f"{caller.name} unprotected {vm.vm}."
            note = Note(Step.UNPROTECTED, "by_operator", message, caller.name)
            ended = replace(leased, leases=leases, kept=Level.NONE)
            if ended == leased and leased != vm:
                return leased, []
            return replace(ended, last_lease_ended_at=now), [note]

        if not self._edit(vm, end_all).settled and self._instances:
            # Until ARM is seen unprotected, new protection there would be taken for a lease's.
            with suppress(ArmFailure):
                Reconciler(self._plane, self._instances).run(vm.vm_id)
        return len(ending)

    def sweep(self) -> None:
        now, due = self._plane.clock(), []
        for entry in ledger.load_all(self._plane):
            if not (leased := entry.leased.at(now)).settled:
                due.append(leased)
            else:
                with suppress(Conflict):
                    ledger.save(self._plane, entry, leased)
        causes = self._settle(due, give_up_at=now + SWEEP_BUDGET_S)
        # Read again, since this sweep may have lifted them.
        entries = ledger.load_all(self._plane) if any(each.is_stuck(now) for each in due) else ()
        leased_vms = (entry.leased.at(now) for entry in entries)
        update_alerts(
            self._plane, (leased for leased in leased_vms if leased.is_stuck(now)), causes
        )

    def _settle(self, due: list[LeasedVm], give_up_at: float) -> dict[str, str]:
        """Returns why ARM could not be brought into line, by `vm_id`."""
        if not due or self._instances is None:
            return {}
        reconciler, causes = Reconciler(self._plane, self._instances), {}

        def settle(leased: LeasedVm) -> None:
            if self._plane.clock() < give_up_at:
                with suppress(Gone):
                    reconciler.run(leased.vm_id)

        # At random, so that VMs which keep failing cannot starve the rest.
        chosen = self._plane.random.sample(due, min(len(due), VMS_PER_SWEEP))
        with ThreadPoolExecutor(SWEEP_THREADS) as pool:
            outcomes = [(leased, pool.submit(settle, leased)) for leased in chosen]
        # Logged from this thread, because Functions ties a log line to its invocation by thread.
        for leased, outcome in outcomes:
            try:
                outcome.result()
            except ArmFailure as failure:
                log.warning("Could not settle the protection of %s: %s", leased.instance, failure)
                causes[leased.vm_id] = str(failure)
        return causes

    def _reconciler(self, vm: LeasedVm) -> Reconciler:
        if self._instances is None:
            raise _protection_off()
        if ComputeId.parse(vm.instance).subscription != self._instances.subscription:
            message = f"{vm.vm} is not in the subscription that this control plane serves."
            raise Clash("other_subscription", message)
        return Reconciler(self._plane, self._instances)

    def _edit(self, vm: LeasedVm, change: Change) -> LeasedVm:
        def attempt() -> LeasedVm:
            entry = ledger.load(self._plane, vm.vm_id) or Entry(vm)
            leased, notes = change(entry.leased.at(self._plane.clock()))
            ledger.save(self._plane, entry, leased, notes)
            return leased

        return retrying(attempt)


def _protection_off() -> Clash:
    return Clash(
        "protection_off",
        "This control plane has no role that may write scale-in protection. Deploy it with the "
        "Bicep parameter instanceProtection = true. `forewarn serve` cannot protect VMs.",
    )


def _own_lease(leased: LeasedVm, key: str, caller: Caller) -> Lease | None:
    lease = leased.leases.get(key)
    if lease and lease.principal_id != caller.principal_id:
        raise Forbidden("not_your_lease", "Someone else took that lease.")
    return lease


def _new_lease(leased: LeasedVm, caller: Caller, level: Level) -> Lease:
    if len(leased.leases) >= MAX_LEASES_PER_VM:
        raise Clash("too_many_leases", f"{leased.vm} has {MAX_LEASES_PER_VM} leases already.")
    return Lease(level=level, until=0, principal_id=caller.principal_id, actor=caller.name)


def _looked(reconciler: Reconciler, vm: LeasedVm) -> LeasedVm | None:
    """The VM just after a fresh reading of ARM, if one could be taken."""
    try:
        look = reconciler.run(vm.vm_id)
    except ArmFailure as failure:
        raise _refusal(vm, failure) from failure
    if look and look.reading.deleting:
        message = f"Azure is already deleting {vm.vm}, and protection does not stop that."
        raise Clash("vm_deleting", message)
    return look.leased if look else None


def _refusal(vm: LeasedVm, failure: ArmFailure) -> Refusal:
    if isinstance(failure, Gone):
        return Clash("vm_gone", f"Azure no longer has {vm.vm}.")
    if failure.status == HTTPStatus.FORBIDDEN:
        message = f"Azure denies the control plane its instance-protection role: {failure}"
        return Clash("protection_denied", message)
    if failure.refused and failure.status not in _PASSING_STATUSES:
        return Clash("arm_refused", f"Azure refused to protect {vm.vm}: {failure}")
    return Unavailable("arm_unavailable", f"Azure has not confirmed the protection: {failure}")
