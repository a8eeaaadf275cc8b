"""The steps that remedies are made of, with commands that are safe to paste."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

from forewarn_contract.alerts import NextStep, Situation

# Tags and VM names are other people's text. A name that starts like an option, holds a glob, or
# holds what some shell reads even inside quotes, never goes into a command.
_NAME: Final = re.compile(r"\w[\w ./:()+-]*")
# A hold may be on a glob, and only that same glob lifts it.
_GLOB: Final = re.compile(r"[\w*][\w ./:()+*-]*")
_PLACEHOLDER: Final = re.compile(r"\{(\w+)\}")


class Template(NamedTuple):
    """Both parts may hold placeholders, such as `{vm}`."""

    advice: str
    command: str = ""


def filled(templates: Iterable[Template], **names: str) -> tuple[NextStep, ...]:
    return tuple(_filled(each, names) for each in templates)


def _filled(template: Template, names: Mapping[str, str]) -> NextStep:
    advice = template.advice.format_map(names)
    used = _PLACEHOLDER.findall(template.command)
    if not all((_GLOB if key == "hold" else _NAME).fullmatch(names[key]) for key in used):
        advice += " A name here is not safe to paste, so look it up and type the command yourself."
        return NextStep(advice=advice, command="forewarn status")
    command = shlex.join(word.format_map(names) for word in template.command.split())
    on_vm = names["vm"] if command.startswith("forewarn-agent") else ""
    return NextStep(advice=advice, command=command, on_vm=on_vm)


SEE_GROUP: Final = Template(
    "See which VMs are out and why, and bring back any that you can.",
    "forewarn status --group {group}",
)
CONSENT: Final = Template(
    "Agree to the event. It still waits for room, and its VMs drain first.",
    "forewarn approve {event}",
)
TRY_AGAIN: Final = Template(
    "Once the cause is mended, tell the event to try again.", "forewarn approve {event}"
)
MEND_DRAIN: Final = Template(
    "Read the hook's output, and mend what it names. The drain is retried by itself.",
    "forewarn explain {event}",
)
MEND_SERVICE: Final = Template(
    "Read why the service cannot spare {vm}, and mend that. The event then goes on by itself.",
    "forewarn explain {event}",
)
FORCE: Final = Template(
    "Only if {vm} can safely go down as it is, approve the event now. This cannot be undone.",
    "forewarn approve {event} --force",
)
UNDRAIN: Final = Template(
    "If {vm} is fit to serve as it is, return it to service.",
    "forewarn undrain {vm} --group {group}",
)
CHECK_AGENT: Final = Template(
    "If {vm} is up, check its agent, and start the agent if it has stopped.", "forewarn-agent check"
)

# For whatever keeps a VM out or an event back. The same steps serve every alert that it causes.
FOR_SITUATION: Final[Mapping[str, tuple[Template, ...]]] = {
    Situation.KEPT_OUT: (UNDRAIN,),
    Situation.DRAINED: (
        Template(
            "If the work on {vm} is over, end its drain. This ends only a drain of your own.",
            "forewarn undrain {vm} --group {group}",
        ),
        Template(
            "If someone else drained {vm}, make sure that their work is over, and end their drain.",
            "forewarn undrain {vm} --group {group} --force",
        ),
    ),
    Situation.IN_MAINTENANCE: (
        Template("If the work on {vm} is over, tell the agent.", "forewarn-agent maintenance end"),
    ),
    Situation.IN_ROLL: (
        Template(
            "See what the roll is doing on {vm}. The VM returns when that work ends.",
            "forewarn roll status {group}",
        ),
    ),
    Situation.STRANDED: (
        Template(
            "Start the service on {vm}, which its drain stopped. Then tell the agent.",
            "forewarn-agent maintenance end",
        ),
    ),
    Situation.UNWELL: (
        Template(
            "See which check fails on {vm}, and mend the service. The check is retried by itself.",
            "forewarn-agent status",
        ),
    ),
    Situation.SILENT: (
        CHECK_AGENT,
        Template(
            "Only if {vm} is gone for good, drop it from the group.",
            "forewarn forget {vm} --group {group}",
        ),
    ),
    Situation.REFUSED: (MEND_SERVICE, FORCE),
    Situation.HELD: (
        Template("If the hold on {hold} is no longer needed, lift it.", "forewarn release {hold}"),
    ),
    Situation.NEEDS_CONSENT: (CONSENT,),
    Situation.BACKING_OFF: (
        Template("Read why the event gave its slots back.", "forewarn explain {event}"),
        TRY_AGAIN,
    ),
}
