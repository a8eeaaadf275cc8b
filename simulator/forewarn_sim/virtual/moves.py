"""Checks each change of an event's stage in the control plane against the table of legal moves."""

from collections.abc import Iterator

from forewarn_contract.stages import MOVES, Stage
from forewarn_control.core.state.draft import Draft
from forewarn_control.core.state.stages import stage_of
from forewarn_control.services.plane import ControlPlane
from forewarn_control.storage.model import Span, Table
from forewarn_control.storage.rows.fleet import load_fleet
from forewarn_control.storage.rows.groups import snapshot_of
from forewarn_sim.virtual.timeline import short


class Moves:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        # By partition and event: its stage, and the facts that it was decided on.
        self._last: dict[tuple[str, str], tuple[Stage, object]] = {}

    def illegal_in(self, partition: str) -> Iterator[tuple[str, str]]:
        """The group and a finding for each illegal move since the partition was last read."""
        plane = self._plane
        snapshot = snapshot_of(list(plane.store.query(Table.LIVE, Span.only(partition))))
        if snapshot is None:
            return
        group = snapshot.state.name
        rules = load_fleet(plane.store).rules_for(group, plane.clock(), plane.timings)
        draft = Draft(snapshot.state, rules)
        for key, tracked in draft.events.items():
            event, stage = tracked.event, stage_of(draft, tracked)
            due = tracked.first_seen, None if event.started else draft.last_moment(tracked)
            facts = event.terms, draft.handling(event), draft.reporter_ids(tracked), due
            before, old_facts = self._last.get((partition, key), (stage, facts))
            self._last[partition, key] = stage, facts
            is_afresh = facts != old_facts and stage not in (Stage.STARTED, Stage.RECOVERING)
            if stage is not before and not is_afresh and stage not in MOVES[before]:
                yield group, f"the {event.type} {short(key)} went from {before} to {stage}"
