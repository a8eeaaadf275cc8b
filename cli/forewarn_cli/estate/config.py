"""The agent's config for an enrolment: the operator's folder, and the drop-in that is ours."""

import json
import os
import re
import tomllib
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from forewarn_cli.estate.package import DROP_IN, File
from forewarn_cli.failures import UsageError, cause_of
from forewarn_cli.local.agent_config import check_agent_config

MAX_FOLDER_BYTES: Final = 50 * 2**20
MAX_FILES: Final = 1000
MAIN_FILE: Final = "agent.toml"
WEB_PROBE_PORT: Final = 8099


@dataclass(frozen=True, kw_only=True)
class AgentConfig:
    control_url: str
    audience: str = ""
    driver: str = ""
    observe: bool = False
    # By path within the agent's config folder.
    files: Mapping[str, File]

    def drop_in(self, client_id: str) -> str:
        values = {
            "control_url": self.control_url,
            "audience": self.audience,
            "identity_client_id": client_id,
            "observe": self.observe,
        }
        lines = ["# Written by `forewarn enroll`, which replaces it."]
        lines += [f"{key} = {json.dumps(value)}" for key, value in values.items() if value]
        if self.driver:
            lines += ["", "[workload]", f"driver = {json.dumps(self.driver)}"]
        # This driver takes a VM out of its load balancer, and so needs a way to.
        if self.driver == "web" and not self.value("traffic"):
            lines += ["", "[traffic]", f"probe_port = {WEB_PROBE_PORT}"]
        return "\n".join(lines) + "\n"

    @property
    def probe_port(self) -> Any:
        ours = tomllib.loads(self.drop_in("")).get("traffic", {})
        return ours.get("probe_port") or self.value("traffic", "probe_port")

    def files_for(self, os_name: str) -> dict[str, File]:
        """Checked as far as this machine can. The VM checks them again before it uses them."""
        # The agent judges a path by the OS that it runs on.
        is_alike = (os_name == "Windows") == (os.name == "nt")
        if is_alike or (os_name == "Windows" and not self.files):
            check_agent_config({**dict(self._layers()), DROP_IN: self.drop_in("")})
        if os_name == "Windows":
            return dict(self.files)
        return {name: _runnable_on_linux(file) for name, file in self.files.items()}

    def value(self, *path: str) -> Any:
        """What the operator's files set a key to, or None."""
        found = None
        for name, text in self._layers():
            try:
                value: Any = tomllib.loads(text)
            except (tomllib.TOMLDecodeError, RecursionError) as error:
                raise UsageError(f"{name} is not valid TOML: {error}.") from None
            for key in path:
                value = value.get(key) if isinstance(value, dict) else None
            found = found if value is None else value
        return found

    def _layers(self) -> Iterator[tuple[str, str]]:
        drop_ins = (n for n in self.files if re.fullmatch(r"agent\.d/[^/]+\.(?i:toml)", n))
        for name in [MAIN_FILE, *sorted(drop_ins)] if self.files else []:
            try:
                yield name, self.files[name].content.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def read_folder(folder: Path) -> dict[str, File]:
    """Without hidden files, so that `.git` and `.env` stay here."""
    files: dict[str, File] = {}
    room = MAX_FOLDER_BYTES
    if not (folder / MAIN_FILE).is_file():
        raise UsageError(f"--config takes a folder with {MAIN_FILE} in it, and {folder} has none.")
    try:
        for path in _visible_files(folder):
            room -= path.stat().st_size
            if room < 0 or len(files) == MAX_FILES:
                raise UsageError(
                    f"{folder} holds more than {MAX_FOLDER_BYTES // 2**20} MiB or {MAX_FILES} "
                    f"files. Give a folder with only {MAIN_FILE} and its hooks."
                )
            executable = os.name != "nt" and os.access(path, os.X_OK)
            files[path.relative_to(folder).as_posix()] = File(path.read_bytes(), executable)
    except OSError as error:
        raise UsageError(f"{error.filename}: {cause_of(error)}.") from None
    return files


def _visible_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _visible_files(path)
        elif path.is_file():
            yield path
        else:
            raise UsageError(f"{path} is not a file, or is a link to nothing.")


def _runnable_on_linux(file: File) -> File:
    """A script that was saved on Windows has no mode, and its first line names no program."""
    script = file.content.removeprefix(BOM_UTF8)
    if not script.startswith(b"#!"):
        return file
    saved_on_windows = script.partition(b"\n")[0].endswith(b"\r")
    return File(script.replace(b"\r\n", b"\n") if saved_on_windows else script, executable=True)
