"""The demo's fleet: two scale sets, and an Azure whose minutes pass in seconds."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Final
from uuid import uuid4

from forewarn_cli.client.control import ControlClient
from forewarn_cli.failures import Failure
from forewarn_cli.local.demo.setup import TASK, Setup
from forewarn_protocol.events import EventType
from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.feed import FeedError, FeedEvent
from forewarn_sim.fleet import ControlProcess, Fleet, Impact, Machine, StartError

RESOURCE_GROUP: Final = "shop"
SPOT_SET: Final = "batch"
SET_SIZES: Final = {"web": 6, SPOT_SET: 2}
GROUPS: Final = tuple(f"{RESOURCE_GROUP}/{name}" for name in SET_SIZES)

AGENT_TIMINGS: Final = {"poll_s": 0.2, "health_s": 2, "retry_s": 0.5, "ending_grace_s": 5}
CONTROL_TIMINGS: Final = {
    "waiting_call_s": 0.4,
    "distant_call_s": 0.4,
    "awaiting_heartbeats_call_s": 0.4,
    "sweep_s": 1,
    "close_started_s": 0.5,
    "close_due_s": 5,
}
# Agents get a few polls in which to see that an event has started.
STRIKE_DELAY_S: Final = 0.6
DOWN_S: Final = 0.5
# How long an event stays listed once its VM is back.
LINGER_S: Final = 1
FREEZE_OF_UNKNOWN_LENGTH_S: Final = 5


class World:
    def __init__(self, directory: Path, setup: Setup) -> None:
        self.setup = setup
        self.control = ControlProcess(
            directory / "control",
            policy=setup.policy,
            timings=CONTROL_TIMINGS,
            # A simulated failure must not page anyone.
            environment=dict.fromkeys(setup.alert_secrets, ""),
        )
        config = {"testing": AGENT_TIMINGS}
        self.fleet = Fleet(directory, self.control.url, config=config, rate_limit=False)
        self.machines: dict[str, Machine] = {}

    def start(self) -> None:
        try:
            self.control.start()
        except StartError as error:
            raise Failure(f"The demo cannot run: {error}") from None
        for scale_set, size in SET_SIZES.items():
            for _ in range(size):
                self.add_vm(scale_set)

    def close(self) -> None:
        try:
            self.fleet.close()
        finally:
            self.control.close()

    def add_vm(self, scale_set: str) -> Machine:
        number = sum(each.vm.scale_set == scale_set for each in self.machines.values())
        spot = scale_set == SPOT_SET
        vm = Vm.uniform(scale_set, number, resource_group=RESOURCE_GROUP, spot=spot)
        config = self.setup.agent_config(vm.name, self.fleet.directory / f"{vm.name}.drained")
        self.machines[vm.name] = self.fleet.add(vm, config)
        return self.machines[vm.name]

    def announce(self, type: str, *vm_names: str, **details: Any) -> FeedEvent:
        """`details` are those of `Feed.schedule`."""
        down_s = DOWN_S
        if type == EventType.FREEZE:
            down_s = details.get("duration_s", FREEZE_OF_UNKNOWN_LENGTH_S)
        return self.fleet.schedule(
            type,
            *(self.machines[name] for name in vm_names),
            impact=Impact(STRIKE_DELAY_S, down_s),
            started_for_s=STRIKE_DELAY_S + down_s + LINGER_S,
            **details,
        )

    def start_roll(self) -> None:
        request = {"id": str(uuid4()), "group": GROUPS[0], "task": TASK, "reason": "Monthly patch"}
        ControlClient(self.control.url, None).post("rolls/start", request)

    def is_before_last_moment(self, event: FeedEvent) -> bool:
        return time.time() < event.not_before - self.setup.drain_lead_s

    def skip_to_last_moment(self, event: FeedEvent) -> None:
        self._bring_forward(event, time.time() + self.setup.drain_lead_s - 1)

    def skip_to_deadline(self, event: FeedEvent) -> None:
        self._bring_forward(event, time.time())

    def check_alive(self) -> None:
        programs = {f"The agent on {name}": each.agent for name, each in self.machines.items()}
        for name, program in {"The control plane": self.control.process, **programs}.items():
            if (code := program.exit_code) is not None:
                raise Failure(f"{name} ended with status {code}:\n{program.log_tail()}")

    def _bring_forward(self, event: FeedEvent, not_before: float) -> None:
        # It may have been approved and started in the meantime.
        with suppress(FeedError):
            if event.type == EventType.TERMINATE:
                # Its deadline is fixed.
                self.fleet.start(event)
            else:
                self.fleet.change(event, not_before=min(not_before, event.not_before))
