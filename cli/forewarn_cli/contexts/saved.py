"""The file of contexts, in the user's config folder."""

import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Final
from uuid import UUID

import tomli

from forewarn_cli.client.control import ControlClient
from forewarn_cli.failures import Failure, UsageError, cause_of
from forewarn_contract.wording import listed
from forewarn_protocol.typos import pasted_character_hint

FORMAT: Final = 1
MAX_FILE_BYTES: Final = 256 * 1024
MAX_NAME_CHARS: Final = 100
LOCK_WAIT_S: Final = 5
HOW_TO_ADD: Final = "`make deploy` saves one, and so does `forewarn context add`."


@dataclass(frozen=True)
class Context:
    name: str
    url: str
    audience: str | None
    subscription: str | None


@dataclass
class Saved:
    contexts: dict[str, Context] = field(default_factory=dict)
    current: str | None = None

    def in_use(self) -> Context | None:
        if self.current and self.current not in self.contexts:
            raise UsageError(
                f"{path()}: `current` is {self.current!r}, but no context has that name. "
                "Choose one with `forewarn context use`."
            )
        return self.contexts.get(self.current or "")

    def named(self, name: str) -> Context:
        if found := self.contexts.get(name.strip().lower()):
            return found
        known = f"Give one of {listed(self.contexts)}." if self.contexts else HOW_TO_ADD
        raise UsageError(f"No context is named {name!r}. {known}")

    def chosen_by(self, word: str) -> Context:
        """By name or by subscription, since an alert cannot know its reader's context names."""
        key = word.strip().lower()
        if key in self.contexts or not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4,12}){4}", key):
            return self.named(word)
        serving = [each for each in self.contexts.values() if each.subscription == key]
        if not serving:
            raise UsageError(
                f"No context is saved for the subscription {key}, so nothing was done. Save one "
                f"with `forewarn context add NAME --url URL --audience URI --subscription {key}`. "
                "Or give its control plane's --url, or its context's name, in place of this id."
            )
        if len({each.url.lower() for each in serving}) > 1:
            names = listed(each.name for each in serving)
            raise UsageError(f"The contexts {names} are for that subscription. Give one by name.")
        return serving[0]


def checked(name: str, url: str, audience: str = "", subscription: str = "") -> Context:
    name, subscription = name.strip().lower(), subscription.strip()
    if not re.fullmatch(r"[a-z0-9][-a-z0-9_.]*", name) or len(name) > MAX_NAME_CHARS:
        raise UsageError(
            f"A context's name is up to {MAX_NAME_CHARS} letters, digits and `-_.`, "
            "and starts with a letter or digit."
        )
    try:
        subscription = subscription and str(UUID(subscription))
    except ValueError:
        raise UsageError(
            "--subscription takes an id here. `az account list -o table` shows them."
        ) from None
    client = ControlClient(url, audience)
    return Context(name, client.url, client.audience, subscription or None)


def path() -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME") or (os.name == "nt" and os.environ.get("APPDATA"))
    return Path(folder or os.path.expanduser("~/.config"), "forewarn", ("contexts.toml"))  # noqa: PTH111


def read() -> Saved:
    try:
        with path().open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise UsageError(f"It is larger than the limit of {MAX_FILE_BYTES // 1024} KiB.")
        return _saved(tomli.loads(content.decode("utf-8-sig")))
    except (FileNotFoundError, NotADirectoryError):
        return Saved()
    except OSError as error:
        problem = f"It cannot be read: {cause_of(error)}."
    except UnicodeDecodeError:
        problem = "It is not UTF-8 text. Save it as UTF-8."
    except RecursionError:
        problem = "It is nested too deeply."
    except ValueError as error:
        problem = f"It is not valid TOML: {error}{pasted_character_hint(error)}"
    except UsageError as error:
        problem = str(error)
    raise UsageError(f"{path()}: {problem}")


def _saved(document: Mapping[str, Any]) -> Saved:
    if not document:
        return Saved()
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise UsageError(f"A newer Forewarn wrote it, in format {version}. Upgrade Forewarn here.")
    if version != FORMAT:
        raise UsageError(f"It must begin with `format = {FORMAT}`.")
    _check_keys(document, {"format": int, "current": str, "contexts": dict})
    saved = Saved(current=document.get("current", "").strip().lower() or None)
    for name, table in document.get("contexts", {}).items():
        try:
            _check_keys(table, {"url": str, "audience": str, "subscription": str})
            if not table.get("url"):
                raise UsageError("It has no `url`.")
            context = checked(name, **table)
            if context.name in saved.contexts:
                raise UsageError("Another context has that name. Letter case does not count.")
        except UsageError as error:
            raise UsageError(f"[contexts.{name}]: {error}") from None
        saved.contexts[context.name] = context
    return saved


def _check_keys(table: object, kinds: Mapping[str, type]) -> None:
    if not isinstance(table, dict):
        raise UsageError("It must be a table.")
    for key, value in table.items():
        if key not in kinds:
            raise UsageError(f"`{key}` is not a key. The keys are {', '.join(kinds)}.")
        if not isinstance(value, kinds[key]):
            kind = "text in quotes" if kinds[key] is str else "a table"
            raise UsageError(f"`{key}` must be {kind}.")


@contextmanager
def changing() -> Iterator[Saved]:
    """The draft is also the lock, as in git, so that two deployments at once lose no context."""
    # It may be a link into a folder of dotfiles.
    target = path().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.lock")
    _create(draft)
    try:
        saved = read()
        yield saved
        with draft.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in _lines(saved))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def _create(draft: Path) -> None:
    give_up_at = time.monotonic() + LOCK_WAIT_S
    while True:
        try:
            return draft.touch(mode=0o600, exist_ok=False)
        except FileExistsError:
            if time.monotonic() > give_up_at:
                raise Failure(
                    f"Another command is changing the contexts. If none is, delete {draft}."
                ) from None
            time.sleep(0.05)


def _lines(saved: Saved) -> Iterator[str]:
    yield "# `forewarn context` writes this file anew, and keeps no comment."
    yield f"format = {FORMAT}"
    if saved.current in saved.contexts:
        yield f"current = {json.dumps(saved.current)}"
    for name, context in sorted(saved.contexts.items()):
        yield f"\n[contexts.{json.dumps(name)}]"
        values = asdict(context) | {"name": None}
        yield from (f"{key} = {json.dumps(value)}" for key, value in values.items() if value)
