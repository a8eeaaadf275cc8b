"""`enroll` and `unenroll`: read, plan, show, ask, and carry out."""

import json
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Final

from forewarn_cli.client.control import ControlClient, parsed
from forewarn_cli.estate.arm import Arm
from forewarn_cli.estate.asking import ask
from forewarn_cli.estate.changing import Changer, Failures
from forewarn_cli.estate.gallery import Gallery
from forewarn_cli.estate.joining import Wish, plan_joining
from forewarn_cli.estate.keeping import Asked
from forewarn_cli.estate.leaving import plan_leaving
from forewarn_cli.estate.plan import Estate, Plan, Work, safe_plan
from forewarn_cli.estate.preview import show_plan
from forewarn_cli.estate.reports import Reports, members_of
from forewarn_cli.failures import Failure, UsageError
from forewarn_cli.output import one_line
from forewarn_cli.subscription.account import explained
from forewarn_contract.answers import Status
from forewarn_contract.wording import counted, listed

_GO_ON: Final = "Run the same command again to continue from where it stopped."


class Enrolment:
    def __init__(
        self, arm: Arm, control: ControlClient, names: Sequence[str], wait_s: float
    ) -> None:
        members = members_of(control)
        with explained():
            targets = arm.targets(names)
            ours = {each.compute_id.key for target in targets for each in target.resources}
            self._gallery = Gallery(arm, control.url)
            self._estate = Estate(
                targets=targets,
                stock=self._gallery.stock(targets),
                members=members,
                groups=parsed(Status, control.get("status")).groups,
                inventory=arm.inventory(targets),
                others=[each for each in arm.everything if each.compute_id.key not in ours],
            )
        reports = Reports(arm, control, wait_s, members)
        self._changer = Changer(arm, self._gallery, reports, _progress)

    def enroll(
        self, asked: Asked, group: str, *, publish_only: bool, only_plan: bool, yes: bool
    ) -> None:
        with explained():
            held = self._gallery.configs(self._estate.targets)
        if not (held or asked.says_how_to_drain or asked.observe):
            raise UsageError("Say how to drain, with --driver or --config, or give --observe.")
        wish = Wish(asked=asked, held=held, group=group, publish_only=publish_only)
        plan = safe_plan(self._estate, partial(plan_joining, wish=wish))
        if not _agreed(plan, only_plan=only_plan, yes=yes):
            return
        with _mendable():
            if plan.identities:
                self._changer.make_identities(plan)
                # A package names its identity by a client id, which Azure has only now chosen.
                estate = self._estate.without(plan.refused)
                estate = replace(estate, stock=self._gallery.stock(estate.targets))
                plan = replace(plan_joining(estate, wish), refused=plan.refused)
            failures = self._changer.join(plan, publish_only=publish_only)
        if publish_only:
            _print_ids([work for work in plan.work if work.scope not in failures])
            _conclude(plan, failures, lambda work: "")
            return
        _conclude(plan, failures, _enrolled)
        live = (w for w in plan.work if any(not c.keys.get("observe") for c in w.configs.values()))
        if work := next(live, None):
            first = (
                "Run the `az` commands above. Then, to"
                if any(n.commands for n in plan.notes)
                else "To"
            )
            _say(f"{first} test it by restarting one VM: forewarn drill {work.target.name}")

    def unenroll(self, *, only_plan: bool, yes: bool) -> None:
        plan = safe_plan(self._estate, plan_leaving)
        if not _agreed(plan, only_plan=only_plan, yes=yes):
            return
        with _mendable():
            failures = self._changer.leave(plan)
        for vm in self._changer.silent:
            _say(f"{vm.name} was silent, and could not retire. Run `forewarn forget {vm.name}`.")
        _conclude(
            plan, failures, lambda w: f"Nothing that enroll added is left on {w.target.name}."
        )


def _agreed(plan: Plan, *, only_plan: bool, yes: bool) -> bool:
    show_plan(plan, everything=only_plan)
    if plan.changes_anything and not (only_plan or yes):
        ask("Make these changes? No VM will be restarted.")
    return not only_plan


def _enrolled(work: Work) -> str:
    count = len(work.awaited)
    agents = "its agent is" if count == 1 else f"the agents on {counted(count, 'VM')} are"
    return f"{work.target.name} is enrolled, and {agents} reporting."


def _conclude(plan: Plan, failures: Failures, success: Callable[[Work], str]) -> None:
    """Prints a result for each target, and raises Failure unless every target succeeded."""
    problems = {}
    for work in plan.work:
        name, left = work.target.name, [vm.name for vms in work.left.values() for vm in vms]
        if work.scope in failures:
            problems[name] = failures[work.scope]
        elif left:
            problems[name] = (
                f"All is done except for {listed(left)}. See `VMs that are skipped`, above."
            )
        elif result := success(work):
            _say(result)
    problems |= {target.name: f"Refused. {' '.join(why)}" for target, why in plan.refused.items()}
    if not problems:
        return
    if (total := len(plan.work) + len(plan.refused)) == 1:
        raise Failure("\n".join([*problems.values(), _GO_ON]))
    for name, problem in problems.items():
        _say(f"{name} is not done. {' '.join(problem.splitlines())}")
    raise Failure(f"Not done: {listed(problems)} ({len(problems)} of {total} targets). {_GO_ON}")


def _print_ids(works: Sequence[Work]) -> None:
    goals = (goal for work in works for goal in work.goals.values() if goal.version)
    for version, identity in dict.fromkeys((each.version, each.identity) for each in goals):
        print(f"version_id = {json.dumps(version)}\nidentity_id = {json.dumps(identity)}")


@contextmanager
def _mendable() -> Iterator[None]:
    # Ctrl-C ends the process at once. As an exception, it would leave other threads running.
    usual = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with explained():
            yield
    except Failure as failure:
        raise Failure(f"{failure}\n{_GO_ON}") from None
    finally:
        signal.signal(signal.SIGINT, usual)


def _progress(what: str) -> None:
    # In one write, since threads share it.
    sys.stderr.write(f"... {one_line(what)}\n")


def _say(sentence: str) -> None:
    print(one_line(sentence))
