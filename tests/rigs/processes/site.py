"""A fleet whose hooks a test steers with gate files, and whose history it can wait on."""

import math
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.imds import Route
from forewarn_sim.fleet import ControlProcess, Fleet
from forewarn_sim.fleet.machine import merged
from tests.rigs.processes.waiting import eventually

HOOK = Path(__file__).with_name("gated_hook.sh")
LEAD_S = 120
AGENT_TIMINGS = {"poll_s": 0.05, "health_s": 0.2, "retry_s": 0.05}
CONTROL_TIMINGS = {"waiting_call_s": 0.2, "distant_call_s": 0.2, "awaiting_heartbeats_call_s": 0.2}
# A set's name picks its budget.
POLICY = """
[defaults]
max_unavailable = 1

[[groups]]
match = "*/two"
max_unavailable = 2

[[groups]]
match = "*/quorum"
min_available = 2
max_unavailable = 3
heartbeat_s = 1

[[groups]]
match = "*/released"
max_unavailable = 2
heartbeat_s = 1

# Peers that see no event answer its roll call only at their next heartbeat.
[[groups]]
match = "*/unshared"
max_unavailable = 2
heartbeat_s = 1

[[groups]]
match = "*/patched"
heartbeat_s = 1

[[groups]]
match = "*/never"
approval = "never"
"""
# Long enough for two calls to the control plane.
POLLS_TO_SETTLE = 10


class Call(NamedTuple):
    hook: str
    stage: str
    time: str
    event_id: str
    forced: str
    unavailable: str


def control_plane(directory, timings=None, **options):
    timings = CONTROL_TIMINGS | (timings or {})
    return ControlProcess(directory, policy=POLICY, timings=timings, **options)


class Site(Fleet):
    """One group, in a resource group of its own, so that tests can share a control plane."""

    def __init__(self, directory, control, **options):
        config = {"drain_lead_s": LEAD_S, "testing": AGENT_TIMINGS}
        super().__init__(directory, control.url, config=config, rate_limit=False, **options)
        self.control = control
        self.resource_group = uuid4().hex[:8]

    def boot(self, count, set_name="web", *, hooks=(), spot=False, **config):
        """VMs that have joined their group. `hooks` are those beside `drain` and `recover`."""
        machines = [self.build(set_name, hooks=hooks, spot=spot, **config) for _ in range(count)]
        for machine in machines:
            machine.boot()
        self.wait_until_all_available()
        return machines

    def build(self, set_name="web", *, hooks=(), spot=False, **config):
        number = len(self.machines)
        vm = Vm.uniform(set_name, number, resource_group=self.resource_group, spot=spot)
        self.group = f"{self.resource_group}/{set_name}"
        machine = self.add(vm, boot=False)
        (machine.directory / "calls").touch()
        steered = {
            "hooks": {
                h: ["/bin/sh", HOOK, machine.directory, h] for h in ("drain", "recover", *hooks)
            },
            "traffic": {"flag_file": machine.directory / "drained", "wait_s": 0},
        }
        machine.configure(merged(machine.config, steered, config))
        return machine

    def schedule(self, type, *machines, **details):
        """Unless told otherwise, it stays Started until the test finishes it."""
        return super().schedule(type, *machines, **{"started_for_s": math.inf, **details})

    def reach_last_moment(self, event):
        return self.change(event, not_before=time.time() + LEAD_S - 1)

    def approvals(self, event):
        return [each for each in self.machines[0].imds.approvals if each.event_id == event.id]

    def wait_until_started(self, event):
        return eventually(lambda: self.events[event.id].started_at, f"the {event.type} starts")

    def see_through(self, event, *machines):
        """Wait for the event to start and the VMs to see that, end it, and wait for recovery."""
        self.wait_until_started(event)
        for machine in machines:
            if event.type in ("Reboot", "Redeploy"):
                self.wait_until_rebooted(machine, event)
            self.wait_for("started", machine, event)
        self.finish(event)
        for machine in machines:
            self.wait_for("recovered", machine, event)

    def wait_until_rebooted(self, machine, event):
        started_at = self.wait_until_started(event)
        eventually(lambda: machine.booted_at > started_at, f"{machine.name} has rebooted")

    def settle(self, *machines):
        """Give these agents the chance to do something wrong."""
        since = time.time()
        for machine in machines:
            eventually(
                lambda machine=machine: polls_since(machine, since) >= POLLS_TO_SETTLE,
                f"{machine.name} has polled again",
            )

    def history(self, machine=None, event=None, step=None):
        return [
            record
            for record in self.control.history(group=self.group)
            if (machine is None or record.vm_id == machine.vm.vm_id)
            and (event is None or record.event_id == event.id)
            and step in (None, record.step)
        ]

    def steps(self, machine, event=None):
        return [record.step for record in self.history(machine, event)]

    def wait_for(self, step, machine, event=None, reason=None):
        def find():
            records = self.history(machine, event, step)
            return next((each for each in records if reason in (None, each.reason)), None)

        return eventually(
            find, f"history shows {step} ({reason or 'any reason'}) on {machine.name}"
        )

    def check_whole_history(self, machine, event):
        """An approved event left each of its steps once, in an order that could have happened."""
        steps = [step for step in self.steps(machine, event) if step != "waiting"]
        story = ["seen", "admitted", "drain_started", "drained", "approved"]
        story += ["started", "gone", "recovered"]
        assert [step for step in steps if step != "approval_sent"] == story
        senders = Counter(record.vm for record in self.history(None, event, "approval_sent"))
        assert set(senders.values()) == {1}

    def budget(self):
        """How many members the group has, and the names of the unavailable."""
        groups = self.control.status(group=self.group).groups
        unavailable = [vm.name for group in groups for vm in group.unavailable]
        return sum(group.members for group in groups), unavailable

    def member(self, machine):
        members = self.control.get("/api/v1/members", group=self.group)
        return next(each for each in members if each["vm"]["vm_id"] == machine.vm.vm_id)

    def wait_until_all_available(self, members=None):
        expected = (len(self.machines) if members is None else members, [])
        eventually(lambda: self.budget() == expected, "every member is available")


def polls_since(machine, since):
    return sum(each.time > since for each in machine.endpoint.requests(Route.EVENTS))


def hold(machine, gate):
    """`gate` is a hook, or a hook for one type of event, such as `drain.Reboot`."""
    (machine.directory / f"{gate}.hold").touch()


def release(machine, gate):
    (machine.directory / f"{gate}.hold").unlink()


def fail(machine, hook):
    (machine.directory / f"{hook}.fail").touch()


def mend(machine, hook):
    (machine.directory / f"{hook}.fail").unlink()


def is_out_of_traffic(machine):
    return (machine.directory / "drained").exists()


def calls(machine, hook, stage="begun", event=None):
    lines = (machine.directory / "calls").read_text().split("\n")[:-1]
    return [
        call
        for call in (Call(*line.split("|")) for line in lines)
        if (call.hook, call.stage) == (hook, stage) and (not event or call.event_id == event.id)
    ]


def wait_for_call(machine, hook, stage="begun", event=None, number=1):
    what = f"{hook} has {stage} on {machine.name}, {number} times"
    return eventually(lambda: calls(machine, hook, stage, event)[number - 1 :], what)[0]


@contextmanager
def watched_site(directory, control, **options):
    with Site(directory, control, **options) as site:
        yield site
        # Shown only for a test that failed.
        print(f"--- control plane\n{control.process.log_tail()}")
        for machine in site.machines:
            print(f"--- {machine.name}\n{machine.agent.log_tail()}")
        assert [each.name for each in site.machines if each.agent.exit_code is not None] == []
