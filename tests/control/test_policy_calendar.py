"""Days and dates, as people write them."""

import re
from datetime import datetime

import pytest

from forewarn_contract.policy.document import PolicyError, parse_policy


def window(days):
    table = f'{{ days = {days}, from = "22:00", to = "04:00", zone = "UTC" }}'
    return parse_policy(f"[defaults]\nwindows = [{table}]").defaults.windows[0]


def blackout(keys):
    return parse_policy(f"[defaults]\nblackouts = [{{ {keys} }}]").defaults.blackouts[0]


@pytest.mark.parametrize(
    ("written", "days"),
    [
        ('"Mon-Fri"', "Mon Tue Wed Thu Fri"),
        ('["MONDAY - wednesday", "sat"]', "Mon Tue Wed Sat"),
        ('"fri-mon"', "Fri Sat Sun Mon"),
        ('"Sun-Sat"', "Sun Mon Tue Wed Thu Fri Sat"),
        ('"Tues\N{EN DASH}Thurs, Wed, Sun"', "Tue Wed Thu Sun"),
        ('"Sat"', "Sat"),
    ],
)
def test_days_may_be_ranges_in_a_list_or_a_bare_string(written, days):
    assert window(written).days == tuple(days.split())


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        ('"Mon-"', "'' is not a day"),
        ('"Mon-Wed-Fri"', "'Wed-Fri' is not a day"),
        ('"Month"', "'Month' is not a day"),
        ('"Sun-Sun"', "could be one day or all seven"),
        ("[1]", "'1' is not a day"),
    ],
)
def test_unclear_days_are_refused(written, complaint):
    with pytest.raises(PolicyError, match=re.escape(complaint)):
        window(written)


@pytest.mark.parametrize(
    ("span", "begins", "ends"),
    [
        ("from = 2027-11-25, to = 2027-11-30", "2027-11-24T23:00Z", "2027-11-30T23:00Z"),
        ('from = "2027-11-25", to = "2027-11-25"', "2027-11-24T23:00Z", "2027-11-25T23:00Z"),
        # Summer time ends that day, which so has 25 hours.
        ("from = 2027-10-31, to = 2027-10-31", "2027-10-30T22:00Z", "2027-10-31T23:00Z"),
        (
            "from = 2027-11-25T18:00:00, to = 2027-11-26T00:00:00",
            "2027-11-25T17:00Z",
            "2027-11-25T23:00Z",
        ),
        ("from = 2027-11-25T18:00:00Z, to = 2027-11-26", "2027-11-25T18:00Z", "2027-11-26T23:00Z"),
    ],
)
def test_a_blackout_is_read_in_its_zone_and_includes_its_last_day(span, begins, ends):
    found = blackout(f'{span}, zone = "europe/berlin"')
    first, last = (datetime.fromisoformat(each).timestamp() for each in (begins, ends))
    covered = [found.covers(now) for now in (first - 1, first, last - 1, last)]
    assert covered == [False, True, True, False]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("from = 2027-11-25T00:00:00Z, to = 2027-11-30", "to: 2027-11-30 needs a zone"),
        ('from = 2027-11-25, to = 2027-11-30, zone = "Berlin"', "'Berlin' is not a time zone"),
        ('from = 2027-11-25, to = 2027-11-24, zone = "UTC"', "must be later"),
        ('from = "01/02/2027", to = 2027-11-24, zone = "UTC"', "01/02/2027 is not allowed"),
        ('from = 2027-11-25, to = 9999-12-31, zone = "UTC"', "9999-12-31 is not allowed"),
    ],
)
def test_a_bad_blackout_gets_one_complaint(keys, complaint):
    with pytest.raises(PolicyError) as refusal:
        blackout(keys)
    (line,) = str(refusal.value).splitlines()
    assert complaint in line
