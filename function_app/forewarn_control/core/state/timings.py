"""Every wait that the control plane keeps. Tests and the demo shorten them."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Timings:
    # When an agent calls next.
    waiting_call_s: float = 10
    far_back_call_s: float = 30
    distant_call_s: float = 60
    distant_event_s: float = 3600
    # The head of the queue, and an event that waits for the roll call.
    awaiting_heartbeats_call_s: float = 2
    # A VM counts as out once its call is this much overdue.
    late_call_s: float = 5

    # Passes take a quarter of the 2,000 rows a second that Azure allows a partition.
    pass_rows_per_s: float = 500
    # A caller that dies in mid-pass holds its group up for this long.
    pass_claim_s: float = 5
    # The timer's schedule in `functions.py` must agree.
    sweep_s: float = 30

    window_margin_s: float = 3600
    give_back_margin_s: float = 900
    blocked_drain_s: float = 120
    retry_s: float = 3600

    close_started_s: float = 30
    close_due_s: float = 60
    # With no readable deadline: the longest notice that a Terminate can have.
    close_undated_s: float = 900
    drop_silent_s: float = 3600
    archive_left_s: float = 3600
    relay_s: float = 900

    approved_unstarted_s: float = 900
    # Trouble that is younger than this may pass by itself.
    settling_s: float = 60
    stays_out_s: float = 900
    feed_failing_s: float = 300
    maintenance_overdue_s: float = 4 * 3600
    # A roll pauses when the command line that does its work has been silent for this long.
    runner_lost_s: float = 90
    roll_kept_s: float = 7 * 86400
    # An alert about something that has already happened stays open for this long.
    incident_s: float = 900
    # How long an event is taken to keep its slots, until the group has shown otherwise.
    first_turn_s: float = 600
    least_cautious_turn_s: float = 900
    # While the length of the group's turns is only assumed, alert this long before a limit will
    # break.
    doubtful_warning_s: float = 300
