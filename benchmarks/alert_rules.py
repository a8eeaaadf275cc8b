"""What Azure Monitor bills for the template's alert rules, at US list prices quoted second-hand."""

from typing import Final

# As in infra/bicep/modules/alerts.bicep: each log rule, and whether it has a series for each group.
SPLIT_BY_GROUP: Final = {"sweep-stopped": False, "agents-silent": False, "drain-failed": True}
LOG_RULE_FREQUENCY: Final = "PT5M"

# At that frequency. A rule's first series is in its price.
USD_PER_LOG_RULE: Final = 1.50
USD_PER_FURTHER_LOG_SERIES: Final = 0.15
# The subscription's ten free series are left to its other rules.
USD_PER_WATCHED_VM: Final = 0.10


def monthly_usd(*, watched_vms: int = 0, failing_groups: int = 0) -> float:
    """By default no VM is named for `vm-down`. A group is a series while its drains fail."""
    further_series = sum(SPLIT_BY_GROUP.values()) * max(0, failing_groups - 1)
    return (
        len(SPLIT_BY_GROUP) * USD_PER_LOG_RULE
        + further_series * USD_PER_FURTHER_LOG_SERIES
        + watched_vms * USD_PER_WATCHED_VM
    )
