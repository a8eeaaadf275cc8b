"""Which values of `drain_lead_s` leave a group time to take turns."""

from typing import Final

# Azure announces a Redeploy 10 minutes ahead, and a Reboot or Freeze 15.
SHORTEST_NOTICE_S: Final = 600
# For a roll call and a first slot, before every VM with an event reaches its last moment.
TIME_FOR_TURNS_S: Final = 120
MAX_DRAIN_LEAD_S: Final = SHORTEST_NOTICE_S - TIME_FOR_TURNS_S


def lead_problem(drain_lead_s: float) -> str:
    """A sentence on why `drain_lead_s` is too long, or an empty string."""
    if drain_lead_s <= MAX_DRAIN_LEAD_S:
        return ""
    return (
        f"drain_lead_s = {drain_lead_s:.10g} uses up Azure's 10 to 15 minutes of notice, "
        "so VMs would drain together instead of taking turns."
    )
