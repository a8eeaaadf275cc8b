"""`forewarn protect` and `unprotect`."""

import time
import uuid
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any, Final

from forewarn_cli.client.control import ControlClient, parsed
from forewarn_cli.failures import Failure
from forewarn_cli.output import stderr, stdout
from forewarn_cli.subscription.account import Account, Instance, VmGone, explained
from forewarn_contract.answers import LeaseAnswer, Revoked
from forewarn_contract.arm.client import ArmFailure, Gone
from forewarn_contract.arm.instances import Instances
from forewarn_contract.protection import Level, Progress
from forewarn_contract.wording import counted
from forewarn_protocol.clock import format_duration, iso_time

CONFIRM_WITHIN_S: Final = 300
# ARM allows one instance 12 reads a minute.
LONGEST_PAUSE_S: Final = 5
WRITE_ATTEMPTS: Final = 3


def protect(account: Account, control: ControlClient | None, vm: str, level: Level) -> None:
    target = _target_to_protect(account, vm)
    name = target.reading.name
    with explained():
        wrote, reached = _set(account.instances, target, level)
    if control:
        try:
            _confirmed(control, "protection/keep", {**_named(target), "level": level})
        except Failure as failure:
            raise Failure(
                f"{name} is protected now, but the end of a lease may lift that, "
                f"so run this again. {failure}"
            ) from None
    elif not wrote:
        # ARM does not say who protected it, and a lease's end would undo this without a word.
        stdout().print(f"{name} is already protected from {reached}.", soft_wrap=True)
        stderr().print(
            "Warning: if that protection comes from a lease, it ends with the lease. "
            "To make it last, name the control plane with --url.",
            soft_wrap=True,
        )
        return
    stdout().print(
        f"{name} is protected from {reached} until `forewarn unprotect`.", soft_wrap=True
    )


def lease(account: Account, control: ControlClient, vm: str, level: Level, for_s: float) -> None:
    target = _target_to_protect(account, vm)
    request = {**_named(target), "level": level, "lease_id": str(uuid.uuid4()), "for_s": for_s}
    until = iso_time(_confirmed(control, "protection/lease", request).until or 0)
    message = f"{target.reading.name} is protected from {level} until {until}."
    if target.reading.level is not Level.NONE:
        message += " The protection that it already had is not shortened."
    stdout().print(message, soft_wrap=True)


def unprotect(account: Account, control: ControlClient | None, vm: str) -> None:
    try:
        target = account.target(vm)
    except VmGone as gone:
        stdout().print(f"{gone} There is nothing to lift.", soft_wrap=True)
        return
    name = target.reading.name
    with explained():
        try:
            _set(account.instances, target, Level.NONE)
        except Gone:
            stdout().print(f"{name} has been deleted, so there is nothing to lift.", soft_wrap=True)
            return
    stdout().print(f"{name} is not protected.", soft_wrap=True)
    if control:
        revoked = parsed(Revoked, control.post("protection/revoke", _named(target)))
        if revoked.leases_ended:
            stdout().print(f"Ended {counted(revoked.leases_ended, 'lease')}.")


def _target_to_protect(account: Account, vm: str) -> Instance:
    target = account.target(vm)
    if target.reading.deleting:
        name = target.reading.name
        raise Failure(f"Azure is already deleting {name}, and protection does not stop that.")
    return target


def _named(target: Instance) -> dict[str, Any]:
    vm = target.reading
    return {
        "instance": str(target.instance),
        "vm_id": vm.vm_id,
        "name": vm.name,
        "group": target.group,
    }


def _set(instances: Instances, target: Instance, level: Level) -> tuple[bool, Level]:
    """Returns whether it wrote, and what ARM then showed. Protecting never weakens."""

    def suffices(shown: Level) -> bool:
        return shown is level or (level is not Level.NONE and shown.covers(level))

    reading, wrote = target.reading, False
    for _ in range(WRITE_ATTEMPTS):
        if suffices(reading.level):
            break
        wrote = _write(instances, target, level, reading.etag) or wrote
        reading = instances.read(target.instance)
        if reading.vm_id != target.reading.vm_id:
            raise Gone(f"Another VM has replaced {reading.name}.", HTTPStatus.NOT_FOUND)
    if not suffices(reading.level):
        raise Failure(
            f"Azure did not apply the change: the protection of {reading.name} is still "
            f"{reading.level}. Its Activity Log has the cause."
        )
    return wrote, reading.level


def _write(instances: Instances, target: Instance, level: Level, etag: str) -> bool:
    """False if the instance has changed since it was read."""
    try:
        operation = instances.begin_write(target.instance, level, etag)
    except ArmFailure as failure:
        if failure.status == HTTPStatus.PRECONDITION_FAILED:
            return False
        raise
    for _ in _tries():
        if not operation or instances.poll(operation) is not Progress.RUNNING:
            return True
    raise Failure(
        f"Azure is still changing the protection after {format_duration(CONFIRM_WITHIN_S)}, "
        "and may yet finish. Run this again to see."
    )


def _confirmed(control: ControlClient, route: str, request: dict[str, Any]) -> LeaseAnswer:
    for _ in _tries():
        if (answer := parsed(LeaseAnswer, control.post(route, request))).confirmed:
            return answer
    raise Failure(
        f"Azure did not confirm the protection within {format_duration(CONFIRM_WITHIN_S)}."
    )


def _tries() -> Iterator[None]:
    deadline, pause_s = time.monotonic() + CONFIRM_WITHIN_S, 1
    while time.monotonic() < deadline:
        yield
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
