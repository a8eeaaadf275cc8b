"""`enroll` and `unenroll`: read, plan, show, ask, and carry out."""

import json
import signal
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from forewarn_cli.client.control import ControlClient
from forewarn_cli.estate.arm import Arm
from forewarn_cli.estate.asking import ask
from forewarn_cli.estate.changing import Changer
from forewarn_cli.estate.config import AgentConfig
from forewarn_cli.estate.gallery import Gallery
from forewarn_cli.estate.joining import Wish, plan_joining
from forewarn_cli.estate.leaving import plan_leaving
from forewarn_cli.estate.package import Contents
from forewarn_cli.estate.plan import Edit, Estate, Plan
from forewarn_cli.estate.reports import Members, Reports, members_of
from forewarn_cli.estate.resources import Resource, Target, last_part
from forewarn_cli.estate.routes import routes_to
from forewarn_cli.failures import Failure
from forewarn_cli.output import one_line
from forewarn_cli.scaleset.account import explained
from forewarn_cli.screens.screen import INDENT, WARN, Screen
from forewarn_cli.screens.words import in_natural_order, names_cell
from forewarn_contract.wording import counted, listed


class Enrolment:
    def __init__(
        self, arm: Arm, control: ControlClient, names: Sequence[str], wait_s: float
    ) -> None:
        members = members_of(control)
        with explained():
            targets = arm.targets(names)
            self._gallery = Gallery(arm, control.url)
            self._estate = Estate(
                targets=targets,
                stock=self._gallery.stock(targets),
                members=members,
                probed=_probed_ports(arm, targets, members),
                others=_others(arm, targets),
            )
        reports = Reports(arm, control, wait_s, members)
        self._changer = Changer(arm, self._gallery, reports, _progress)

    def enroll(
        self, config: AgentConfig, group: str, *, publish_only: bool, only_plan: bool, yes: bool
    ) -> None:
        systems = {r.os for t in self._estate.targets for r in t.resources if r.profile}
        contents = {os: Contents.gather(os, config.files_for(os)) for os in systems}
        wish = Wish(config=config, contents=contents, group=group, publish_only=publish_only)
        plan = plan_joining(self._estate, wish)
        if not _agreed(plan, only_plan=only_plan, yes=yes):
            return
        with _mendable():
            if plan.identities:
                self._changer.make_identities(plan)
                # A package names its identity by a client id, which Azure has only now chosen.
                stock = self._gallery.stock(self._estate.targets)
                plan = plan_joining(replace(self._estate, stock=stock), wish)
            self._changer.publish(plan)
            if publish_only:
                _print_ids(plan)
                return
            self._changer.join(plan, group)
        _require_none_left(plan)
        for work in plan.work:
            count = counted(len(work.awaited), "VM")
            _say(f"{work.target.name} is enrolled, and reports from {count}.")
        if not config.observe:
            _say(f"To prove it: forewarn drill {plan.work[0].target.name}")

    def unenroll(self, *, only_plan: bool, yes: bool) -> None:
        plan = plan_leaving(self._estate)
        if not _agreed(plan, only_plan=only_plan, yes=yes):
            return
        with _mendable():
            silent = self._changer.leave(plan)
        for vm in silent:
            _say(f"{vm.name} was silent, and could not retire. Run `forewarn forget {vm.name}`.")
        _require_none_left(plan)
        _say(f"Nothing that enroll added is left on {listed(w.target.name for w in plan.work)}.")


def _probed_ports(
    arm: Arm, targets: Collection[Target], members: Members
) -> dict[str, Collection[int]]:
    agents = {vm.vm_id: members[vm.vm_id] for t in targets for vm in t.vms if vm.vm_id in members}
    ports = {id: m.agent.traffic.probe_port for id, m in agents.items() if m.agent.traffic}
    if not any(ports.values()):
        return {}
    routes = routes_to(arm, targets)
    if routes is None:
        # Any of them may be probed.
        return {vm_id: [port] for vm_id, port in ports.items() if port}
    return {id: [each.probe.port for each in found if each.probe] for id, found in routes.items()}


def _others(arm: Arm, targets: Collection[Target]) -> list[Resource]:
    ours = {each.id.key for target in targets for each in target.resources}
    return [each for each in arm.sets_and_plain_vms() if each.id.key not in ours]


def _agreed(plan: Plan, *, only_plan: bool, yes: bool) -> bool:
    screen = Screen(everything=only_plan)
    screen.heading("Changes" if plan.changes_anything else "Nothing needs changing.")
    for line in _changes(plan, screen):
        screen.say(line, indent=INDENT)
    if left := list(_left(plan, screen)):
        screen.heading("Left to you", WARN)
        for line in left:
            screen.say(line, indent=INDENT)
    if plan.notes:
        screen.heading("To know, or to see to yourself")
        for line in plan.notes:
            screen.say(line, indent=INDENT)
    screen.gap()
    screen.show()
    if plan.changes_anything and not (only_plan or yes):
        ask("Make these changes? None restarts a VM.")
    return not only_plan


def _changes(plan: Plan, screen: Screen) -> Iterator[str]:
    for identity in plan.identities:
        yield f"create the identity {last_part(identity.id)}"
    for version in plan.versions:
        yield f"publish a {version.contents.os} package for {last_part(version.scope)}"
    yield from _edits([edit for work in plan.work for edit in work.edits], screen)
    yield from _edits([edit for work in plan.work for edit in work.detachments], screen)
    for each in plan.unused_versions:
        yield f"delete the package {last_part(each)}, which nothing will use"
    for each in plan.unused_identities:
        yield f"delete the identity {last_part(each)}"
    yield from _edits([edit for work in plan.work for edit in work.last_edits], screen)


def _edits(edits: Sequence[Edit], screen: Screen) -> Iterator[str]:
    alike = defaultdict(list)
    for edit in edits:
        for change in edit.changes:
            alike[change].append(edit.resource)
    for change, resources in alike.items():
        yield f"{change}: {_names(resources, screen)}"
    for edit in edits:
        if edit.instances:
            yield f"apply the set's model: {_names(edit.instances, screen)}"


def _left(plan: Plan, screen: Screen) -> Iterator[str]:
    for work in plan.work:
        for reason, vms in work.left.items():
            yield f"{_names(vms, screen)}: {reason}."
        if work.left and work.target.uniform:
            where = work.target.owner.id
            yield (
                "When one can be restarted, run `az vmss update-instances --resource-group "
                f"{where.resource_group} --name {where.name} --instance-ids ID`."
            )


def _names(resources: Collection[Resource], screen: Screen) -> str:
    return names_cell(screen, in_natural_order(each.name for each in resources))


def _require_none_left(plan: Plan) -> None:
    if left := [vm.name for work in plan.work for vms in work.left.values() for vm in vms]:
        raise Failure(
            f"The rest is done, but not {listed(left)}. See `Left to you`, and then run this again."
        )


def _print_ids(plan: Plan) -> None:
    goals = (goal for work in plan.work for goal in work.goals.values() if goal.version)
    for version, identity in dict.fromkeys((each.version, each.identity) for each in goals):
        print(f"version_id = {json.dumps(version)}\nidentity_id = {json.dumps(identity)}")


@contextmanager
def _mendable() -> Iterator[None]:
    # Ctrl-C ends the process at once. As an exception, it would leave other threads at work.
    usual = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with explained():
            yield
    except Failure as failure:
        raise Failure(f"{failure}\nRun the same command again to go on from here.") from None
    finally:
        signal.signal(signal.SIGINT, usual)


def _progress(what: str) -> None:
    # In one write, since threads share it.
    sys.stderr.write(f"... {one_line(what)}\n")


def _say(sentence: str) -> None:
    print(one_line(sentence))
