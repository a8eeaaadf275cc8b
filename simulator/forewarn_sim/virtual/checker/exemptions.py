"""Everything that the checker lets pass, and how long it waits.

docs/internals/simulation.md gives the reason for each exemption, and a test keeps the two lists the
same. When a check fails, fix the product. Add nothing here that a user would not accept.
"""

from enum import Enum
from typing import Final


class Exemption(Enum):
    # The exceptions to the promises.
    FORCE = "Force"
    DESPITE_NO = "Despite a no"
    SICK_RESTART = "A sick VM's restart"
    TERMINATE = "A Terminate"
    FORCED_TURNS = "Forced turns"
    HEAD_START = "A head start"
    OBSERVE = "Observe"
    # What nothing could know, or undo.
    LATE_NEWS = "Late news"
    APPROVAL_STANDS = "An approval stands"
    STARTING_UP = "Starting up"
    CLOCK = "The clock"
    LOST_DISK = "A lost disk"
    TWIN_EVENT = "A twin event"
    TURN_UNDER_WAY = "A turn under way"
    RETAGGING = "Retagged lone VMs"

    def covers(self, condition: object) -> bool:
        """Returns the condition. The call marks where a check applies this exemption."""
        return bool(condition)


# Late news: how long a peer's failure may go unnoticed, and how old a yes from `can_spare` may be.
NOTICED_WITHIN_S: Final = 60
YES_LASTS_S: Final = 15
# Starting up: how long a new agent may take to poll and, after a boot, to be told the time.
STARTS_WITHIN_S: Final = 6
# The clock: how late an agent may be, on top of the length of the call that told it the time.
CLOCK_SLACK_S: Final = 2

# How soon a drained VM that nothing needs must begin to recover, or try again.
RECOVERS_WITHIN_S: Final = 120
# How long a VM may stay out with no alert: with no event, with an event, and with own work running.
IDLE_OUT_S: Final = 20 * 60
EVENT_OUT_S: Final = 60 * 60
WORK_OUT_S: Final = 4 * 3600 + IDLE_OUT_S
