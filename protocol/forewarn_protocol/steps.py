"""The steps of history, and the agent's reasons that the control plane acts on."""

from typing import Final


class Step:
    # From the agent's journal.
    SEEN: Final = "seen"
    CHANGED: Final = "changed"
    RIDDEN_OUT: Final = "ridden_out"
    DRAIN_STARTED: Final = "drain_started"
    DRAINED: Final = "drained"
    DRAIN_FAILED: Final = "drain_failed"
    APPROVAL_SENT: Final = "approval_sent"
    STARTED: Final = "started"
    GONE: Final = "gone"
    RECOVER_FAILED: Final = "recover_failed"
    # Back in traffic and ready: one for each event that the VM had drained for.
    RECOVERED: Final = "recovered"
    NOTIFY_FAILED: Final = "notify_failed"
    TASK_STARTED: Final = "task_started"
    TASK_DONE: Final = "task_done"
    TASK_FAILED: Final = "task_failed"
    # One line for each package that a task changed. A long list takes several entries.
    PACKAGES_CHANGED: Final = "packages_changed"
    REBOOT_BLOCKED: Final = "reboot_blocked"
    BRACED: Final = "braced"
    BRACE_FAILED: Final = "brace_failed"
    UNBRACED: Final = "unbraced"
    UNBRACE_FAILED: Final = "unbrace_failed"
    # A hook's own line. The reason is the hook's name.
    NOTED: Final = "noted"
    MALFORMED: Final = "malformed"
    # Entries were dropped from a full journal, or refused by the control plane.
    JOURNAL_GAP: Final = "journal_gap"

    # From the control plane. An agent journals `approved` for a Terminate it approves offline.
    WAITING: Final = "waiting"
    CONSENTED: Final = "consented"
    ADMITTED: Final = "admitted"
    APPROVED: Final = "approved"
    GIVEN_BACK: Final = "given_back"
    CLOSED: Final = "closed"
    LEFT: Final = "left"
    COUNTED: Final = "counted"
    ALERT_OPENED: Final = "alert_opened"
    ALERT_GREW: Final = "alert_grew"
    ALERT_RESOLVED: Final = "alert_resolved"
    HELD: Final = "held"
    RELEASED: Final = "released"
    POLICY_APPLIED: Final = "policy_applied"
    PROTECTED: Final = "protected"
    UNPROTECTED: Final = "unprotected"
    ROLL_STARTED: Final = "roll_started"
    ROLL_PAUSED: Final = "roll_paused"
    ROLL_RESUMED: Final = "roll_resumed"
    ROLL_HALTED: Final = "roll_halted"
    ROLL_CANCELLED: Final = "roll_cancelled"
    ROLL_DONE: Final = "roll_done"
    TURN_PLANNED: Final = "turn_planned"
    WORK_ORDERED: Final = "work_ordered"
    REBOOTED: Final = "rebooted"
    TURN_DONE: Final = "turn_done"
    TURN_FAILED: Final = "turn_failed"
    TURN_SKIPPED: Final = "turn_skipped"
    OPERATOR_DRAIN: Final = "operator_drain"
    OPERATOR_UNDRAIN: Final = "operator_undrain"


class AgentReason:
    # On `drain_started`: the last moment came with no slot.
    FORCED: Final = "forced"
    # On `started`, or on `gone` if a boot shows that Azure started the event unseen. Neither is
    # given for an event that was ridden out.
    HIT_DRAINED: Final = "hit_drained"
    HIT_UNDRAINED: Final = "hit_undrained"
