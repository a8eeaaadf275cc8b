"""`forewarn drain` and `undrain`."""

import time
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Final

import typer

from forewarn_cli.commands.overrides import GroupOfVm
from forewarn_cli.failures import Failure
from forewarn_cli.options import Audience, Url
from forewarn_cli.output import one_line, stderr, stdout
from forewarn_cli.rolls.commands import Alone, DespiteNo, Why, read_reason
from forewarn_cli.rolls.stopping import Stop, watching_for_stop
from forewarn_cli.times import read_duration
from forewarn_protocol.sync import Phase

if TYPE_CHECKING:
    from forewarn_cli.client.control import ControlClient
    from forewarn_contract.rolls import DrainView

LOOK_EVERY_S: Final = 0.5
# The control plane withdraws a late drain itself, at a pass that may be a sweep away.
LAPSE_MARGIN_S: Final = 120

Vm = Annotated[str, typer.Argument(metavar="VM", help="The VM's name in Azure, or its vmId.")]
Wait = Annotated[str, typer.Option(metavar="DURATION", help="Give up after this long.")]


def drain(
    vm: Vm,
    reason: Why,
    alone: Alone = False,
    despite_no: DespiteNo = False,
    wait: Wait = "1h",
    group: GroupOfVm = None,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Take a VM out of service within its group's budget, until `forewarn undrain`.

    It returns once the VM has drained and has its go-ahead. The VM stays out through a reboot
    or a reimage.

    Examples:
      forewarn drain web_3 --reason "disk check"
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_contract.rolls import DrainView

    client, wait_s = ControlClient(url, audience), read_duration(wait, "--wait")
    request_id = str(uuid.uuid4())
    request = {"id": request_id, "reason": read_reason(reason), "wait_s": wait_s}
    leave = {"alone": alone, "despite_no": despite_no}
    view = parsed(DrainView, client.post("drain", {"vm": vm, "group": group, **leave, **request}))
    with watching_for_stop() as stop:
        if others := [str(each) for each in view.drainers if each.id != request_id]:
            shared = f"{view.vm} is also drained for {' and '.join(others)}"
            stderr().print(
                one_line(f"{shared}. It serves again once all of its drains have ended."),
                soft_wrap=True,
            )
        if not _is_drained_in_time(client, view, wait_s + LAPSE_MARGIN_S, stop):
            client.post("undrain", {"vm": view.vm_id, "group": view.group, "id": request_id})
            cause = "Interrupted" if stop.is_asked else f"{view.vm} did not drain in {wait}"
            raise Failure(f"{cause}, so the request is withdrawn.")
        stdout().print(f"{view.vm} is drained, until `forewarn undrain`.", soft_wrap=True)


def _is_drained_in_time(
    client: "ControlClient", first: "DrainView", wait_s: float, stop: Stop
) -> bool:
    from forewarn_contract.rolls import TurnState

    said = ""
    for view in _looks(client, first, wait_s, stop):
        turn = view.turn
        if turn and turn.state == TurnState.WORKING and view.phase == Phase.DRAINED:
            return True
        if turn is None or turn.state not in (TurnState.CALLED, TurnState.WORKING):
            raise Failure((turn and turn.note) or f"{view.vm} was undrained meanwhile.")
        if turn.note and turn.note != said:
            stderr().print(one_line(said := turn.note), soft_wrap=True)
    return False


def undrain(
    vm: Vm,
    force: Annotated[
        bool, typer.Option("--force", help="Also end other people's drains of the VM.")
    ] = False,
    wait: Wait = "15m",
    group: GroupOfVm = None,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Put a VM back into service after `forewarn drain`, or after it failed in a roll.

    It waits until the VM serves. The exit code is 1 if someone else's drain keeps the VM drained.

    Examples:
      forewarn undrain web_3
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_contract.rolls import DrainView

    client, wait_s = ControlClient(url, audience), read_duration(wait, "--wait")
    view = parsed(DrainView, client.post("undrain", {"vm": vm, "group": group, "force": force}))
    if view.drainers:
        others = " and ".join(map(str, view.drainers))
        raise Failure(one_line(f"Your drain is over, but {view.vm} stays drained for {others}."))
    for view in _looks(client, view, wait_s, Stop()):  # noqa: B020
        if view.is_serving:
            stdout().print(f"{view.vm} is serving.", soft_wrap=True)
            return
        if view.phase == Phase.STRANDED:
            raise Failure(
                f"{view.vm} is stranded: nothing undoes its `drain` hook. Reboot it, or start "
                "its service and run `forewarn-agent maintenance end` there."
            )
    raise Failure(
        f"{view.vm} was undrained, but is not serving after {wait}. `forewarn status` says why."
    )


def _looks(
    client: "ControlClient", view: "DrainView", wait_s: float, stop: Stop
) -> Iterator["DrainView"]:
    from forewarn_cli.client.control import Unreachable, parsed

    deadline = time.monotonic() + wait_s
    yield view
    while time.monotonic() < deadline:
        stop.sleep(LOOK_EVERY_S)
        if stop.is_asked:
            return
        try:
            yield parsed(type(view), client.get("drain", group=view.group, vm_id=view.vm_id))
        except Unreachable:
            continue
