"""Reading a policy file from disk."""

from pathlib import Path
from typing import Final

from forewarn_cli.failures import UsageError, cause_of
from forewarn_contract.answers import Plan
from forewarn_contract.policy.document import (
    MAX_POLICY_BYTES,
    PolicyError,
    parse_policy,
    policy_text,
)

# The limit is on the text. A byte-order mark and Windows line ends make its file larger.
MAX_FILE_BYTES: Final = 3 * MAX_POLICY_BYTES


def read_policy(path: Path) -> str:
    """Its text, which has been checked. The failure has a line for each problem."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {cause_of(error)}. Give the path of a policy file.") from error
    if len(content) > MAX_FILE_BYTES:
        raise UsageError(f"{path}: is larger than the limit of {MAX_POLICY_BYTES // 1024} KiB")
    try:
        text = policy_text(content, str(path))
        parse_policy(text, str(path))
    except PolicyError as error:
        raise UsageError(str(error)) from error
    return text


def refuse_if_empty(path: Path, text: str, plan: Plan) -> None:
    """A failed download or redirect leaves an empty file, which would drop every limit set."""
    if plan.diff and not text.strip():
        raise UsageError(f"{path} is empty. To go back to the defaults, put [defaults] in it.")
