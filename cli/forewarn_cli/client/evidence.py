"""Reading rolls, and the evidence for a change, out of history."""

from typing import Final

from forewarn_cli.client.control import ControlClient, parsed
from forewarn_cli.client.past import records_between
from forewarn_cli.failures import Failure
from forewarn_contract.answers import Status
from forewarn_contract.interruptions import rolls
from forewarn_contract.interruptions.evidence import Evidence, evidence_of
from forewarn_contract.interruptions.period import Period
from forewarn_contract.records import Record, position
from forewarn_contract.wording import listed
from forewarn_protocol.limits import MAX_TIME
from forewarn_protocol.steps import Step

# A roll that has ended can be resumed for a week, so history is read a week at a time.
WEEK_S: Final = 7 * 86400
# `approved` and `consented` show a person who forced a turn.
_STEPS: Final = ",".join((*rolls.STEPS, *rolls.DETAIL_STEPS, Step.APPROVED, Step.CONSENTED))


def read_rolls(client: ControlClient, period: Period, group: str | None) -> list[rolls.RollLine]:
    window = Period(period.start - WEEK_S, min(period.end + WEEK_S, MAX_TIME))
    records = records_between(client, window, {"group": group, "step": ",".join(rolls.STEPS)})
    return list(rolls.lines_of(rolls.stories_in(records), period))


def read_evidence(client: ControlClient, change: str, begun: Period, group: str | None) -> Evidence:
    """Covers the rolls that began in the period, and follows each roll to its end."""
    now = parsed(Status, client.get("status", group=group)).time
    begun = Period(begun.start, min(begun.end, now))
    starts = list(records_between(client, begun, {"group": group, "step": Step.ROLL_STARTED}))
    own = [each for each in starts if rolls.change_of(each) == change]
    if not own:
        raise Failure(_no_such_change(change, starts))
    groups, wanted = {each.group for each in own}, set(map(position, own))
    records: dict[str, Record] = {}
    start = own[0].time
    while True:
        week = Period(start, min(start + WEEK_S, now))
        found = records_between(client, week, {"group": group, "step": _STEPS})
        records |= {position(each): each for each in found if each.group in groups}
        stories = rolls.stories_in(records[each] for each in sorted(records))
        stories = [each for each in stories if position(each.first) in wanted]
        is_settled = all(each.until and each.until + WEEK_S <= week.end for each in stories)
        if week.end >= now or (is_settled and len(stories) == len(own)):
            return evidence_of(change, stories)
        start = week.end


def _no_such_change(change: str, starts: list[Record]) -> str:
    reasons = dict.fromkeys(map(rolls.change_of, starts))
    alike = [f'"{each}"' for each in reasons if change.lower() in each.lower()]
    hint = f"Did you mean {listed(alike)}?" if alike else "`forewarn report` lists recent rolls."
    return f'No roll has exactly the reason "{change}". {hint}'
