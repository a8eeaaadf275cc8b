"""The lifecycle's one entrance: take in an observation, then bring everything into line."""

from dataclasses import dataclass, replace
from typing import Final

from forewarn_agent.lifecycle import (
    approvals,
    bracing,
    clocks,
    drains,
    hooks,
    journal,
    maintenance,
    recovery,
    syncing,
    tracking,
    turns,
)
from forewarn_agent.lifecycle import messages as told
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.messages import Action, Hook, Now, Observation
from forewarn_agent.lifecycle.picture import picture_of
from forewarn_agent.lifecycle.stages import Move, stages_in
from forewarn_agent.lifecycle.state import Live, Saved, Settings, VmStage
from forewarn_agent.lifecycle.status import Status, status_of
from forewarn_protocol.steps import Step
from forewarn_protocol.sync import PROTOCOL, JournalEntry, VmFacts

# A wall clock that has moved this far against the monotonic one has stepped.
CLOCK_STEP_S: Final = 0.25

_ON_HOOK_FINISHED: Final = {
    Hook.DRAIN: drains.on_finished,
    Hook.RECOVER: recovery.on_recover_finished,
    Hook.HEALTH: recovery.on_health_finished,
    Hook.READY: recovery.on_ready_finished,
    Hook.NOTIFY: hooks.on_notify_finished,
    Hook.BRACE: bracing.on_brace_finished,
    Hook.UNBRACE: bracing.on_unbrace_finished,
    Hook.LEADER: bracing.on_leader_finished,
}
# Each part may act on what the parts before it did, so one pass is enough.
_PARTS: Final = (
    syncing.time_out,
    clocks.measure_skew,
    maintenance.lapse,
    turns.let_go,
    tracking.watch_deadlines,
    drains.advance,
    approvals.commit_maintenance,
    turns.advance,
    bracing.advance,
    recovery.advance,
    approvals.advance,
    hooks.send_notices,
    tracking.forget_finished,
)


@dataclass(frozen=True)
class Outcome:
    # When to send a `Tick`, as `Now.mono`, unless something else is observed first.
    wake_at: float
    # To be stored durably before any action. The lifecycle never touches it again.
    save: Saved | None = None
    actions: tuple[Action, ...] = ()
    # The steps that this one added to the journal.
    entries: tuple[JournalEntry, ...] = ()
    moves: tuple[Move, ...] = ()
    # Nothing at all has changed.
    idle: bool = False


class Lifecycle:
    """One run of the agent. Its first observation should be a `Tick`."""

    def __init__(
        self,
        settings: Settings,
        vm: VmFacts,
        boot_id: str,
        saved: Saved | None,
        now: Now,
        *,
        state_was_corrupt: bool = False,
    ) -> None:
        settings = replace(settings, facts=replace(settings.facts, protocol=PROTOCOL))
        # An image baked from a used VM carries that VM's state.
        is_ours = saved is not None and saved.vm.vm_id.lower() == vm.vm_id.lower()
        was_copied_drained = saved is not None and not is_ours and saved.stage != VmStage.SERVING
        is_in_doubt = state_was_corrupt and not settings.facts.observe
        may_be_braced = is_in_doubt or (saved is not None and saved.owes_unbrace)
        saved = saved.copy() if saved and is_ours else Saved(vm=vm, boot_id=boot_id, is_new=True)
        saved.owes_unbrace = may_be_braced
        self._context = Context(settings, saved, Live(now.mono), now, stages=stages_in(saved))
        _resume(self._context, vm, boot_id, has_booted=not is_ours or saved.boot_id != boot_id)
        self._stored: Saved | None = None
        self._idle = Outcome(wake_at=now.mono, idle=True)
        if state_was_corrupt:
            _record_loss(self._context)
        if was_copied_drained or is_in_doubt:
            drains.assume_drained(self._context)

    def step(self, observation: Observation, now: Now) -> Outcome:
        if self._changes_nothing(observation, now):
            return self._idle
        context = self._context
        context.now, context.wake_at = now, float("inf")
        _take(context, observation)
        context.note_moves()
        if not context.live.shutting_down:
            _reconcile(context)
        save = None
        if context.saved != self._stored:
            save = self._stored = context.saved.copy()
        decided = tuple(context.actions), tuple(context.entries), tuple(context.moves)
        context.actions, context.entries, context.moves = [], [], []
        self._idle = Outcome(wake_at=context.wake_at, idle=True)
        return Outcome(context.wake_at, save, *decided)

    def status(self) -> Status:
        return status_of(self._context)

    def _changes_nothing(self, observation: Observation, now: Now) -> bool:
        live, before = self._context.live, self._context.now
        return (
            isinstance(observation, told.Polled)
            and (observation.feed is live.feed or observation.feed == live.feed)
            and live.feed_outage is None
            and now.mono < self._idle.wake_at
            and abs((now.wall - now.mono) - (before.wall - before.mono)) < CLOCK_STEP_S
        )


def _resume(context: Context, vm: VmFacts, boot_id: str, *, has_booted: bool) -> None:
    saved = context.saved
    saved.vm, saved.boot_id = vm, boot_id
    saved.epoch = max(saved.epoch + 1, int(context.now.wall * 1000))
    if saved.retired:
        saved.retiring = saved.retired = False
    drains.on_restart(context)
    if has_booted:
        clocks.on_boot(context)
        tracking.on_boot(context)
        drains.on_boot(context)
        bracing.on_boot(context)
        recovery.on_boot(saved)
    turns.on_restart(context, has_booted=has_booted)
    context.note_moves()


def _record_loss(context: Context) -> None:
    message = "The saved state was unreadable and was set aside. Steps may be missing or repeated."
    journal.record(context, Step.JOURNAL_GAP, "state_lost", message)


def _take(context: Context, observation: Observation) -> None:
    match observation:
        case told.Polled(feed):
            tracking.on_poll(context, feed)
        case told.PollFailed(problem):
            tracking.on_poll_failed(context, problem)
        case told.HookFinished(run_id):
            if run := context.live.runs.pop(run_id, None):
                hooks.take_words(context, run, observation)
                _ON_HOOK_FINISHED[run.hook](context, run, observation)
        case told.TaskFinished():
            turns.on_finished(context, observation)
        case told.FlagChecked(problem):
            drains.on_flag_checked(context, problem)
        case told.SyncAnswered(answer):
            syncing.on_answered(context, answer)
        case told.SyncFailed():
            syncing.on_failed(context, observation)
        case told.ApprovalFinished():
            approvals.on_finished(context, observation)
        case told.BeginMaintenance():
            maintenance.begin(context, observation)
        case told.EndMaintenance(request_id):
            maintenance.end(context, request_id)
        case told.Retire():
            maintenance.retire(context)
        case told.ShuttingDown():
            context.live.shutting_down = True
            syncing.call(context, picture_of(context))


def _reconcile(context: Context) -> None:
    for part in _PARTS:
        part(context)
        context.note_moves()
    traffic = recovery.traffic_of(context.settings, context.saved.stage, context.saved.health)
    if traffic != context.live.traffic:
        context.live.traffic = traffic
        context.actions.insert(0, traffic)
    syncing.advance(context)
