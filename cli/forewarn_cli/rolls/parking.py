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
from forewarn_cli.rolls.commands import Alone, Why, read_reason
from forewarn_cli.times import read_duration
from forewarn_protocol.sync import Phase

if TYPE_CHECKING:
    from forewarn_cli.client.control import ControlClient
    from forewarn_contract.rolls import DrainView

LOOK_EVERY_S: Final = 0.5
# The control plane withdraws a late drain itself, at a pass that may be a sweep away.
LAPSE_MARGIN_S: Final = 120

Vm = Annotated[str, typer.Argument(metavar="VM", help="Its name in Azure, or its vmId.")]
Wait = Annotated[str, typer.Option(metavar="DURATION", help="Give up after this long.")]


def drain(
    vm: Vm,
    reason: Why,
    alone: Alone = False,
    wait: Wait = "1h",
    group: GroupOfVm = None,
    url: Url = None,
    audience: Audience = None,
) -> None:
    """Take a VM out of service within its group's budget, until `forewarn undrain`.

    It returns once the VM has drained and has its go-ahead. The hold outlives a reboot or reimage.

    Examples:
      forewarn drain web_3 --reason "disk check"
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_contract.rolls import DrainView, TurnState

    client, wait_s = ControlClient(url, audience), read_duration(wait, "--wait")
    request = {"id": str(uuid.uuid4()), "reason": read_reason(reason), "wait_s": wait_s}
    document = client.post("drain", {"vm": vm, "group": group, "alone": alone, **request})
    first, said = parsed(DrainView, document), ""
    try:
        for view in _looks(client, first, wait_s + LAPSE_MARGIN_S):
            turn = view.turn
            if turn and turn.state == TurnState.WORKING and view.phase == Phase.DRAINED:
                stdout().print(f"{view.vm} is drained, until `forewarn undrain`.", soft_wrap=True)
                return
            if turn is None or turn.state not in (TurnState.CALLED, TurnState.WORKING):
                raise Failure((turn and turn.note) or f"{view.vm} was undrained meanwhile.")
            if turn.note and turn.note != said:
                stderr().print(one_line(said := turn.note), soft_wrap=True)
    except KeyboardInterrupt:
        # One that was drained before this command began is somebody else's to return.
        if first.turn and first.turn.state == TurnState.CALLED:
            client.post("undrain", {"vm": first.vm_id, "group": first.group})
            raise Failure("Interrupted, so the drain is withdrawn.") from None
        raise
    raise Failure(f"{first.vm} was not seen to drain in time. See `forewarn status`.")


def undrain(
    vm: Vm, wait: Wait = "15m", group: GroupOfVm = None, url: Url = None, audience: Audience = None
) -> None:
    """Return a VM that was drained, or that failed in a roll, and wait until it serves.

    Examples:
      forewarn undrain web_3
    """
    from forewarn_cli.client.control import ControlClient, parsed
    from forewarn_contract.rolls import DrainView

    client, wait_s = ControlClient(url, audience), read_duration(wait, "--wait")
    view = parsed(DrainView, client.post("undrain", {"vm": vm, "group": group}))
    for view in _looks(client, view, wait_s):  # noqa: B020
        if view.is_serving:
            stdout().print(f"{view.vm} is serving.", soft_wrap=True)
            return
        if view.phase == Phase.STRANDED:
            raise Failure(
                f"{view.vm} is stranded: nothing undoes its `drain` hook. Reboot it, or start "
                "its service and run `forewarn-agent maintenance end` there."
            )
    raise Failure(
        f"{view.vm} is no longer held, but is not serving after {wait}. `forewarn status` says why."
    )


def _looks(client: "ControlClient", view: "DrainView", wait_s: float) -> Iterator["DrainView"]:
    from forewarn_cli.client.control import Unreachable, parsed

    deadline = time.monotonic() + wait_s
    yield view
    while time.monotonic() < deadline:
        time.sleep(LOOK_EVERY_S)
        try:
            yield parsed(type(view), client.get("drain", group=view.group, vm_id=view.vm_id))
        except Unreachable:
            continue
