"""The agent's config for an enrolment: the operator's folder, and the drop-in that is ours."""

import io
import json
import os
import re
import tomllib
import zipfile
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, Final, Self

from forewarn_cli.estate.package import DROP_IN, File
from forewarn_cli.failures import UsageError, cause_of
from forewarn_cli.local.agent_config import check_agent_config
from forewarn_cli.subscription.resources import Json, within
from forewarn_contract.wording import listed

MAX_FOLDER_BYTES: Final = 50 * 2**20
MAX_FILES: Final = 1000
MAIN_FILE: Final = "agent.toml"
WEB: Final = "web"
WEB_PROBE_PORT: Final = 8099
_IN_ZIP: Final = "config/"
_SECRET_KEYS: Final = ("password_file", "key_file")
_PRIVATE_KEY: Final = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?[ \t]*-----BEGIN [A-Z ]*PRIVATE KEY-----")


@dataclass(frozen=True, kw_only=True)
class AgentConfig:
    control_url: str = ""
    audience: str = ""
    # Those that `--driver` named. The operator's files may name their own.
    drivers: Sequence[str] = ()
    observe: bool = False
    # The load balancer's own checks, which the web driver makes in its place.
    probes: Sequence[Json] = ()
    # The ports to which the load balancer sends traffic.
    ports: Sequence[int] = ()
    # The operator's, by path within the agent's config folder.
    files: Mapping[str, File] = field(default_factory=dict)

    @classmethod
    def unzip(cls, content: bytes) -> Self:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            files = {
                each.filename.removeprefix(_IN_ZIP): File(
                    archive.read(each), executable=bool(each.external_attr >> 16 & 0o100)
                )
                for each in archive.infolist()
                if each.filename.startswith(_IN_ZIP)
            }
        ours = tomllib.loads(files.pop(DROP_IN).content.decode())
        return cls(
            control_url=ours.get("control_url", ""),
            audience=ours.get("audience", ""),
            drivers=_as_list(within(ours, "workload", "driver")),
            observe=ours.get("observe", False),
            probes=within(ours, "workload", WEB, "probes") or (),
            ports=within(ours, "workload", WEB, "ports") or (),
            files=files,
        )

    def zipped(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, file in {**self.files, DROP_IN: File(self.drop_in("").encode())}.items():
                entry = zipfile.ZipInfo(_IN_ZIP + name)
                entry.external_attr = (0o700 if file.executable else 0o600) << 16
                archive.writestr(entry, file.content, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()

    def drop_in(self, client_id: str) -> str:
        # The web driver takes a VM out of its load balancer, so it needs [traffic].
        needs_probe = WEB in self.drivers and not self.theirs("traffic")
        tables: dict[str, dict[str, Any]] = {
            "": {
                "control_url": self.control_url,
                "audience": self.audience,
                "identity_client_id": client_id,
                "observe": self.observe,
            },
            "workload": {"driver": self.drivers[0] if len(self.drivers) == 1 else self.drivers},
            f"workload.{WEB}": {"probes": self.probes, "ports": self.ports},
            "traffic": {"probe_port": needs_probe and WEB_PROBE_PORT},
        }
        lines = ["# Written by `forewarn enroll`, which replaces it."]
        for name, table in tables.items():
            given = [f"{key} = {as_toml(value)}" for key, value in table.items() if value]
            lines += ["", f"[{name}]", *given] if name and given else given
        return "\n".join(lines) + "\n"

    @cached_property
    def keys(self) -> dict[str, Any]:
        """Each key that is set, such as `traffic.probe_port`, with the value that counts."""
        return self._their_keys | dict(_flattened(tomllib.loads(self.drop_in(""))))

    def theirs(self, key: str) -> bool:
        """Whether the operator's own files set this key, or any key of this table."""
        return any(f"{each}.".startswith(f"{key}.") for each in self._their_keys)

    @property
    def all_drivers(self) -> list[str]:
        named = _as_list(self.keys.get("workload.driver"))
        return [str(each).lower().replace("_", "-") for each in named]

    @property
    def probe_port(self) -> Any:
        return self.keys.get("traffic.probe_port")

    def for_os(self, os_name: str) -> Self:
        if os_name == "Windows":
            return self
        return replace(self, files={n: _runnable_on_linux(f) for n, f in self.files.items()})

    def check(self, os_name: str) -> None:
        """As far as this machine can. The VM checks the config again before it uses it."""
        # The agent judges a path by the OS that it runs on.
        is_alike = (os_name == "Windows") == (os.name == "nt")
        if is_alike or (os_name == "Windows" and not self.files):
            check_agent_config({**dict(self._layers()), DROP_IN: self.drop_in("")})

    def why_not_publish(self) -> str:
        """Empty unless the operator's files hold a secret."""
        # By the file's name alone, since the path is the VM's and not this machine's.
        named = {
            PureWindowsPath(value).name.lower()
            for key, value in self._their_keys.items()
            if key.endswith(_SECRET_KEYS) and isinstance(value, str)
        }
        secrets = [
            name
            for name, file in self.files.items()
            if PureWindowsPath(name).name.lower() in named or _PRIVATE_KEY.search(file.content)
        ]
        if not secrets:
            return ""
        return (
            f"The config folder holds a secret, in {listed(secrets)}, and anyone who can read the "
            "gallery could read it. Take the secret out of the folder, and put it on each VM as "
            "you do other secrets: with configuration management, or from Key Vault with "
            "`az login --identity` and `az keyvault secret download --file PATH`. "
            "Then name that path in the config, and give --config again."
        )

    @cached_property
    def _their_keys(self) -> dict[str, Any]:
        keys: dict[str, Any] = {}
        for name, text in self._layers():
            try:
                keys.update(_flattened(tomllib.loads(text)))
            except (tomllib.TOMLDecodeError, RecursionError) as error:
                raise UsageError(f"{name} is not valid TOML: {error}.") from None
        return keys

    def _layers(self) -> Iterator[tuple[str, str]]:
        for name in sorted(filter(is_toml, self.files), key=lambda each: (each != MAIN_FILE, each)):
            try:
                yield name, self.files[name].content.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise UsageError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def is_toml(name: str) -> bool:
    """Whether the agent reads this file as part of its config."""
    return name == MAIN_FILE or bool(re.fullmatch(r"agent\.d/[^/]+\.(?i:toml)", name))


def as_toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{key} = {as_toml(each)}' for key, each in value.items())} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_toml, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str)


def _flattened(table: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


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
    if DROP_IN in map(str.lower, files):
        raise UsageError(
            f"{folder} holds {DROP_IN}, which enroll writes itself. Delete it, and move any key "
            f"that you changed there to {MAIN_FILE}."
        )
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
