"""Each group at a glance, as the control plane sees it."""

from rich.text import Text

from forewarn_contract.answers import GroupView
from forewarn_contract.wording import counted
from forewarn_sim.fleet import ControlProcess


def budgets(control: ControlProcess) -> Text:
    return Text("\n").join(
        Text(
            f"    {group.name:<10}  {counted(group.members + group.joining, 'VM')}, "
            f"at most {group.slots} out of service at once"
        )
        for group in _groups(control)
    )


def board(control: ControlProcess) -> Text:
    return Text("\n").join(map(_row, _groups(control)))


def _groups(control: ControlProcess) -> list[GroupView]:
    return sorted(control.status().groups, key=lambda group: group.name, reverse=True)


def _row(group: GroupView) -> Text:
    out = ", ".join(f"{vm.name} {vm.cause.replace('_', ' ')}" for vm in group.unavailable)
    serving = f"{group.available} of {group.members} available"
    return Text.assemble(
        f"    {group.name:<10}  ", (serving, "yellow" if out else "green"), f"  {out}".rstrip()
    )
