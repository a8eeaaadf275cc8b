"""What Azure Monitor bills for the template's alert rules, at US list prices quoted second-hand."""

from typing import Final

# As in infra/bicep/modules/alerts.bicep: each log rule, and whether it has a series for each group.
SPLIT_BY_GROUP: Final = {"sweep-stopped": False, "agents-silent": False, "drain-failed": True}
LOG_RULE_FREQUENCY: Final = "PT5M"

# The price of a rule that runs at that frequency. It includes the rule's first time series.
USD_PER_LOG_RULE: Final = 1.50
USD_PER_FURTHER_LOG_SERIES: Final = 0.15
# Azure's ten free series are not counted: the subscription's other rules may use them.
USD_PER_WATCHED_VM: Final = 0.10


def monthly_usd(*, watched_vms: int = 0, failing_groups: int = 0) -> float:
    """The monthly cost of the rules.

    By default the `vm-down` rule watches no VM. The `drain-failed` rule has one time series for
    each group whose drains are failing.
    """
    further_series = sum(SPLIT_BY_GROUP.values()) * max(0, failing_groups - 1)
    return (
        len(SPLIT_BY_GROUP) * USD_PER_LOG_RULE
        + further_series * USD_PER_FURTHER_LOG_SERIES
        + watched_vms * USD_PER_WATCHED_VM
    )
