"""History written by hand, for tests of what is worked out from it."""

from forewarn_contract.records import Record


def script(steps, vm="web_0", event="E1", kind="Reboot", group="prod/web", not_before=None):
    """Records from a text such as "0 seen, 5 drain_started:forced", each a time and a step."""
    records = []
    for time, what in map(str.split, steps.split(",")):
        step, _, reason = what.partition(":")
        about = {"event_id": event, "event_type": kind, "not_before": not_before}
        records.append(
            Record(
                time=float(time),
                group=group,
                vm=vm,
                vm_id=f"id-{vm}",
                step=step,
                reason=reason,
                message="",
                actor="agent",
                policy_version=0,
                **({} if step in ("left", "journal_gap") else about),
            )
        )
    return records


def in_order(*scripts):
    return sorted((record for each in scripts for record in each), key=lambda record: record.time)
