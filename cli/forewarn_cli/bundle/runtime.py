"""The agent's own Python for one platform: fetched from conda-forge, trimmed, and cached."""

import gzip
import hashlib
import io
import os
import tarfile
import tempfile
import threading
import tomllib
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Final

from forewarn_cli.bundle import trimming
from forewarn_cli.failures import Failure, cause_of

CHANNEL: Final = "conda-forge"
# conda-forge's names for the platforms. Those of Linux are by what `uname -m` says.
LINUX: Final = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
WINDOWS: Final = "win-64"
PINS_FILE: Final = Path(__file__).with_name("pins.toml")
CACHE_VARIABLE: Final = "XDG_CACHE_HOME"
# conda's own variable for a mirror.
MIRROR_VARIABLE: Final = "CONDA_CHANNEL_ALIAS"
SILENCE_TIMEOUT_S: Final = 120
# `enroll` publishes many packages at once, and one download serves them all.
_BUILDING: Final = threading.Lock()


def pins() -> dict[str, dict[str, str]]:
    """By platform, the SHA-256 of each NAME-VERSION-BUILD."""
    return tomllib.loads(PINS_FILE.read_text("utf-8"))


@cache
def recipe() -> str:
    """A digest that changes whenever the built Python would. It needs no download."""
    sources = (PINS_FILE, Path(trimming.__file__), Path(__file__))
    return hashlib.sha256("".join(each.read_text("utf-8") for each in sources).encode()).hexdigest()


def cache_file(platform: str) -> Path:
    caches = Path(os.environ.get(CACHE_VARIABLE) or Path.home() / ".cache")
    return caches / "forewarn" / f"python-{platform}-{recipe()[:16]}.tar.gz"


def archive(platform: str) -> bytes:
    """A .tar.gz of the folder `python`."""
    file = cache_file(platform)
    try:
        with _BUILDING:
            if not file.exists():
                _build(platform, file)
        content = file.read_bytes()
        gzip.decompress(content)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise Failure(f"{file} is damaged. Delete it, and try again.") from None
    except OSError as error:
        raise Failure(
            f"The agent's Python cannot be kept in {file.parent}: {cause_of(error)}. "
            f"Set {CACHE_VARIABLE} to a folder that you can write."
        ) from None
    return content


def files(platform: str) -> dict[str, bytes]:
    """By path, each of which starts with `python/`."""
    with tarfile.open(fileobj=io.BytesIO(archive(platform))) as tar:
        return {each.name: file.read() for each in tar if (file := tar.extractfile(each))}


def packed(tree: Mapping[str, bytes]) -> bytes:
    """With no time or owner in it, so that the same files always give the same bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in sorted(tree.items()):
            entry = tarfile.TarInfo(f"python/{name}")
            entry.size = len(content)
            entry.mode = 0o755 if name == trimming.LINUX_PROGRAM else 0o644
            tar.addfile(entry, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), compresslevel=6, mtime=0)


def _build(platform: str, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent) as work:
        packages = {pin: Path(work, pin) for pin in pins()[platform]}
        for pin, folder in packages.items():
            _fetch(platform, pin, folder)
        trim = trimming.for_windows if platform == WINDOWS else trimming.for_linux
        # Written by a rename, since another command may be reading the cache.
        draft = Path(work, file.name)
        draft.write_bytes(packed(trim(packages)))
        draft.replace(file)


def _fetch(platform: str, pin: str, folder: Path) -> None:
    # Slow to load, and needed only until the cache is filled.
    import requests
    from rattler import Channel
    from rattler.package_streaming import extract

    mirror = os.environ.get(MIRROR_VARIABLE, "").rstrip("/")
    channel = f"{mirror}/{CHANNEL}" if mirror else Channel(CHANNEL).base_url.rstrip("/")
    download = folder.with_name(f"{pin}.conda")
    try:
        reply = requests.get(f"{channel}/{platform}/{download.name}", timeout=SILENCE_TIMEOUT_S)
        reply.raise_for_status()
    except requests.RequestException as error:
        # The error's own text quotes the address, and a mirror's may hold a password.
        cause = type(error).__name__ if error.response is None else error.response.status_code
        raise Failure(
            f"The agent's Python needs {download.name}, which could not be downloaded from "
            f"{CHANNEL} ({cause}). Check the network, or set {MIRROR_VARIABLE} to a mirror."
        ) from None
    if hashlib.sha256(reply.content).hexdigest() != pins()[platform][pin]:
        raise Failure(
            f"{download.name} from {CHANNEL} does not have its pinned checksum, so it was not "
            "used. Check your proxy or mirror."
        )
    download.write_bytes(reply.content)
    extract(download, folder)
