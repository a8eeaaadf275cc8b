"""The Record promise: decisions stored before they are announced, and every step stored once."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from forewarn_protocol.sync import SyncAnswer
from forewarn_sim.virtual.checker.conduct import Conduct, Step
from forewarn_sim.virtual.checker.exemptions import Exemption
from forewarn_sim.virtual.checker.rows import Json, Ledger


def _is_clear(vm: Conduct, event_id: str) -> bool:
    return not Exemption.LOST_DISK.covers(event_id in vm.blurred)


def step_of(vm: Conduct, record: Json) -> Step:
    """The journal step that a history record came from.

    History may say `hit_drained` where the agent wrote `hit_undrained`, because the control plane
    knew of a drain that a disk swap made the agent forget.
    """
    step = Step(record["step"], record["reason"], record["event_id"], record["message"])
    drained = (each.event_id for each in vm.journal if each.step == "drained")
    if step in vm.journal or step.event_id not in vm.blurred.intersection(drained):
        return step
    written = (
        each for each in vm.journal if each[:3] == (step.step, "hit_undrained", step.event_id)
    )
    return next(written, step) if step.reason == "hit_drained" else step


def explained(row: Json, step: str, records: Sequence[Json]) -> Iterator[str]:
    """A decision commits together with one record for each VM that it names."""
    event = row["event"]
    mine = (each for each in records if each["event_id"] == event["id"] and each["step"] == step)
    recorded = sorted(each["vm"].lower() for each in mine)
    if recorded != sorted(name.lower() for name in event["resources"]):
        yield f"its commit has `{step}` records for {recorded}, not one for each VM"


def announced(vm: Conduct, answer: SyncAnswer, ledger: Ledger) -> Iterator[str]:
    for decision in answer.decisions:
        event_id, approval = decision.event_id, decision.approval
        if decision.admission and (event_id, decision.admission) not in ledger.admissions:
            yield f"{vm.name} was told of a slot for {event_id[:8]} that is not stored"
        terms = (approval.terms.type, approval.terms.vms) if approval else None
        if terms and (event_id, terms) not in ledger.approvals:
            yield f"{vm.name} was told of an approval of {event_id[:8]} that is not stored"
    # A higher epoch tells the agent that it has lost its state, and must number its steps afresh.
    if answer.stored.epoch > answer.mark.epoch:
        return
    while vm.unacknowledged and vm.unacknowledged[0][0] <= answer.acknowledged:
        _, step = vm.unacknowledged.popleft()
        vm.acknowledged[step] += 1
        if ledger.steps[vm.vm_id][step] < vm.acknowledged[step] and _is_clear(vm, step.event_id):
            yield f"{vm.name}'s `{step.step}` step was acknowledged, but is not stored"


def complete(
    vms: Collection[Conduct], history: Sequence[Json], ledger: Ledger
) -> Iterator[tuple[str, str]]:
    """Checks the final history, as a reader gets it. Yields each fault with its group."""
    if Counter(each["id"] for each in history) != Counter(ledger.record_ids):
        yield "", f"history has {len(history)} records, and {len(ledger.record_ids)} were committed"
    for vm in vms:
        if vm.awake_since is None:
            continue
        stored = ledger.steps[vm.vm_id]
        for step in vm.journal - stored - vm.lost:
            if _is_clear(vm, step.event_id):
                yield vm.group, f"{vm.name}'s `{step.step}` step never reached history"
        steps = Counter((each.step, each.event_id) for each in stored.elements())
        expected = [
            *(("seen", event_id) for event_id in vm.shown_at),
            *(("gone", event_id) for event_id in vm.gone_at),
            *(("drain_started", event_id) for event_id in sorted(vm.ever_drained)),
            *(("recovered", event_id) for event_id in sorted(vm.ever_drained)),
        ]
        for name, event_id in expected:
            count = steps[name, event_id]
            if _is_clear(vm, event_id) and (count == 0 or (name == "seen" and count > 1)):
                yield vm.group, f"{vm.name} has {count} `{name}` records of {event_id[:8]}"
