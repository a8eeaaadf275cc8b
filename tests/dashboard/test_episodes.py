from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forewarn_contract.interruptions.episodes import STEPS, Fate, episodes_of
from tests.rigs.plane.records import script

DRAINED = "10 seen, 20 drain_started, 30 drained"


def told(steps, is_open=True):
    [episode] = episodes_of(script(steps), 0, {"E1"} if is_open else ())
    spans = (f"{s.part} {s.start:g}-{'' if s.end is None else f'{s.end:g}'}" for s in episode.spans)
    return ", ".join(spans), episode.fate


STORIES = {
    "an approved reboot": (
        "10 seen, 11 waiting, 19 admitted, 20 drain_started, 30 drained, 31 approved, "
        "40 started:hit_drained, 50 gone, 60 recovered",
        "notice 10-11, wait 11-20, drain 20-30, drained 30-40, impact 40-50, recovery 50-60",
        Fate.DRAINED,
    ),
    "a ridden-out freeze": (
        "10 seen, 10 ridden_out, 40 started:ridden_out, 45 gone",
        "notice 10-40, ridden_out 40-45",
        Fate.RIDDEN_OUT,
    ),
    "a cancellation after the drain": (
        f"{DRAINED}, 40 gone:left_feed, 50 recovered",
        "notice 10-20, drain 20-30, drained 30-40, recovery 40-50",
        None,
    ),
    "failed drains that give the slot back": (
        "10 seen, 20 drain_started, 25 drain_failed, 30 drain_started, 35 drain_failed, "
        "36 given_back, 40 recovered",
        "notice 10-20, drain 20-36, recovery 36-40, wait 40-",
        None,
    ),
    "an event first seen as started": (
        "10 seen, 10 started:hit_undrained, 11 drain_started, 20 drained, 30 gone, 40 recovered",
        "notice 10-10, impact 10-30, recovery 30-40",
        Fate.UNDRAINED,
    ),
    "a strike that only the boot revealed": (
        f"{DRAINED}, 90 gone:hit_drained, 95 recovered",
        "notice 10-20, drain 20-30, drained 30-90, recovery 90-95",
        Fate.DRAINED,
    ),
    "a drain that ends after the event has gone": (
        "10 seen, 20 drain_started, 25 gone, 30 drained, 40 recovered",
        "notice 10-20, drain 20-25, recovery 25-40",
        None,
    ),
    "a drained VM that is deleted": (
        f"{DRAINED}, 90 closed",
        "notice 10-20, drain 20-30, drained 30-90",
        Fate.DRAINED,
    ),
    "a VM that is evicted as it drains": (
        "10 seen, 10 drain_started, 70 closed",
        "notice 10-10, drain 10-70",
        Fate.UNDRAINED,
    ),
    "a VM that is dropped, and reports again": (
        f"{DRAINED}, 90 left, 200 gone, 210 recovered",
        "notice 10-20, drain 20-30, drained 30-90",
        None,
    ),
    "an unknown event": ("10 seen, 20 started:unknown_event, 30 gone", "notice 10-30", None),
    "a notice from before the records": ("20 drain_started", "drain 20-", None),
    "a drain from before the records": (
        "40 started:hit_drained, 50 gone, 60 recovered",
        "drained 0-40, impact 40-50, recovery 50-60",
        Fate.DRAINED,
    ),
    "a drain that a full journal lost": (
        "55 journal_gap, 58 gone, 60 recovered",
        "drained 55-60",
        None,
    ),
}


@pytest.mark.parametrize(("steps", "spans", "fate"), STORIES.values(), ids=STORIES)
def test_records_become_spans_and_a_fate(steps, spans, fate):
    assert told(steps) == (spans, fate)


def test_an_episode_runs_on_only_while_its_event_is_open():
    steps = "10 seen, 20 drain_started, 25 drain_failed"
    assert told(steps)[0] == "notice 10-20, drain 20-"
    assert told(steps, is_open=False)[0] == "notice 10-20, drain 20-25"


def test_the_latest_deadline_is_kept_when_azure_blanks_it():
    records = [
        *script("10 seen", not_before=900),
        *script("20 changed", not_before=500),
        *script("30 started:hit_undrained"),
    ]
    assert episodes_of(records, 0, ())[0].not_before == 500


def test_a_named_vm_that_never_reported_has_no_episode():
    assert episodes_of([replace(script("10 waiting")[0], vm_id="")], 0, {"E1"}) == []


REASONS = st.sampled_from(["", "forced", "hit_drained", "hit_undrained", "ridden_out"])


@given(st.lists(st.tuples(st.sampled_from(STEPS), REASONS), min_size=1, max_size=12), st.booleans())
def test_spans_are_in_order_whatever_steps_are_lost_or_repeated(steps, is_open):
    text = ", ".join(f"{time} {step}:{why}" for time, (step, why) in enumerate(steps, 1))
    for episode in episodes_of(script(text), 0, {"E1"} if is_open else ()):
        assert all(span.end is None or span.start <= span.end for span in episode.spans)
        assert all(first.end <= second.start for first, second in pairwise(episode.spans))
        assert is_open or episode.part is None
