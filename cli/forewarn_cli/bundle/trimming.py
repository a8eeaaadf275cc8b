"""Cutting conda-forge's packages down to a Python that runs the agent, wherever it is unpacked.

No tool of the target platform is used, so any machine can build for any other.
"""

import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final

PYTHON_VERSION: Final = "3.13"
LINUX_PROGRAM: Final = "bin/python3"

# Modules that the agent has no use for, with those that need a library which is left out.
_UNUSED: Final = re.compile(
    r"""
    __pycache__ | site-packages | config-.* | _sysconfigdata.* | __phello__ | test | _test.*
    | _ctypes_test | unittest | doctest | pdb | pydoc.* | _pyrepl | readline | ensurepip | venv
    | idlelib | _?tkinter | turtle.* | _?curses.* | winsound | _wmi | _?sqlite3 | dbm | _?bz2
    | _?lzma | _decimal | _uuid | _?asyncio | _overlapped | _?multiprocessing | _posixshmem
    | _interp.* | _?xx.* | wsgiref | xmlrpc
    """,
    re.VERBOSE,
)
_UNUSED_ON_LINUX: Final = re.compile("_?ctypes")
_LINUX_LIBRARIES: Final = ("libssl.so.3", "libcrypto.so.3", "libz.so.1", "libexpat.so.1")
_WINDOWS_BINARIES: Final = (
    *("python.exe", f"python{PYTHON_VERSION.replace('.', '')}.dll", "vcruntime140.dll"),
    *("libssl-3-x64.dll", "libcrypto-3-x64.dll", "zlib.dll", "libexpat.dll", "ffi-8.dll"),
)

# conda builds under a long folder in /home, and leaves it to an installer to correct the paths.
# Without that, anyone who could create the folder could give root's OpenSSL a config and CAs.
_BUILD_PATH: Final = re.compile(rb"/home/conda/[\w./-]*?_h_env_[placehod_]+([^\0]*)")
_INSTALLED_AT: Final = b"/usr/lib/forewarn-agent/python"
# OpenSSL reads both. Debian, Ubuntu and SUSE fill the folder; Red Hat and Azure Linux, the file.
_SYSTEM_ROOTS: Final = {
    b"/ssl/certs": b"/etc/ssl/certs",
    b"/ssl/cert.pem": b"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
}

# The folder that each package was unpacked in, by NAME-VERSION-BUILD.
Packages = Mapping[str, Path]


def for_linux(packages: Packages) -> dict[str, bytes]:
    library = f"lib/python{PYTHON_VERSION}"
    tree = {
        name: _fit_to_ship(content) if name.endswith(".so") else content
        for name, content in _modules(packages, library)
        if not any(map(_UNUSED_ON_LINUX.fullmatch, _stems(name)))
    }
    binaries = {f"lib/{name}": f"lib/{name}" for name in _LINUX_LIBRARIES}
    for name, source in {**binaries, LINUX_PROGRAM: f"bin/python{PYTHON_VERSION}"}.items():
        # Only Linux can be relied on to make the link from libz.so.1 to libz.so.1.3.2.
        versions = (each for each in _find(packages, f"{source}*") if "-config" not in each.name)
        tree[name] = _fit_to_ship(max(versions, key=lambda each: each.lstat().st_size).read_bytes())
    # With this file Python ignores PYTHONHOME and PYTHONPATH, which are meant for the VM's own.
    tree[f"{LINUX_PROGRAM}._pth"] = f"../{library}\n../{library}/lib-dynload\n".encode()
    return tree | dict(_licences(packages))


def for_windows(packages: Packages) -> dict[str, bytes]:
    tree = dict([*_modules(packages, "Lib"), *_modules(packages, "DLLs")])
    for name in _WINDOWS_BINARIES:
        found = _find(packages, name) or _find(packages, f"Library/bin/{name}")
        tree[name] = found[0].read_bytes()
    tree["python._pth"] = b"Lib\r\nDLLs\r\n"
    return tree | dict(_licences(packages))


def _find(packages: Packages, pattern: str) -> list[Path]:
    return [found for folder in packages.values() for found in folder.glob(pattern)]


def _stems(path: str) -> list[str]:
    return [part.partition(".")[0] for part in path.split("/")]


def _modules(packages: Packages, under: str) -> Iterator[tuple[str, bytes]]:
    for folder in packages.values():
        for file in (folder / under).rglob("*"):
            name = file.relative_to(folder).as_posix()
            is_module = file.suffix in (".py", ".so", ".pyd")
            if is_module and not any(map(_UNUSED.fullmatch, _stems(name))):
                yield name, file.read_bytes()


def _licences(packages: Packages) -> Iterator[tuple[str, bytes]]:
    """Their folders also tell an auditor which versions a VM has."""
    for pin, folder in packages.items():
        for file in (folder / "info/licenses").iterdir():
            if file.suffix not in (".DOCX", ".RTF"):
                yield f"licenses/{pin}/{file.name}", file.read_bytes()


def _fit_to_ship(elf: bytes) -> bytes:
    return _BUILD_PATH.sub(_corrected_path, _stripped(elf))


def _corrected_path(found: re.Match[bytes]) -> bytes:
    path = _SYSTEM_ROOTS.get(found[1], _INSTALLED_AT + found[1])
    return path.ljust(len(found[0]), b"\0")


def _stripped(elf: bytes) -> bytes:
    """Only what the loader maps of a 64-bit ELF file. Debugging data is four fifths of Python."""
    (table,) = struct.unpack_from("<Q", elf, 0x20)
    entry_bytes, count = struct.unpack_from("<HH", elf, 0x36)
    segments = [struct.unpack_from("<8xQ16xQ", elf, table + n * entry_bytes) for n in range(count)]
    kept = bytearray(elf[: max(offset + size for offset, size in segments)])
    # The table of sections has gone too, so the header must not point at it.
    struct.pack_into("<Q", kept, 0x28, 0)
    struct.pack_into("<HH", kept, 0x3C, 0, 0)
    return bytes(kept)
