"""Installing pinned wheels for another Python and machine than the one that builds."""

import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from release.tools import ROOT, BuildError, run

# glibc versions up to Debian 11's, so that the wheels load whichever Linux Azure runs them on.
GLIBC_MINORS = range(17, 32)


def install_for_linux(target: Path, requirements: Iterable[str], python: str, machine: str) -> None:
    """pip judges markers by the Python that runs it, so dependencies are followed here instead."""
    markers = {
        "python_version": python,
        "python_full_version": f"{python}.0",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": machine,
    }
    lines = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    pinned = _applying((line for line in lines if line and not line.startswith("#")), markers)
    pins = {canonicalize_name(pin.name): f"{pin.name}{pin.specifier}" for pin in pinned}
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in GLIBC_MINORS)]
    options = [f"--python-version={python}", *(f"--platform={tag}_{machine}" for tag in tags)]

    needs: dict[str, list[str]] = {}
    followed: set[Requirement] = set()
    wanted = _applying(requirements, markers)
    while wanted:
        missing = {canonicalize_name(each.name) for each in wanted} - needs.keys()
        if unpinned := missing - pins.keys():
            raise BuildError(f"constraints.txt pins no version of {min(unpinned)}.")
        if missing:
            _add(target, [pins[name] for name in sorted(missing)], options)
        installed = distributions(path=[str(target)])
        needs = {canonicalize_name(each.name): each.requires or [] for each in installed}
        followed |= wanted
        wanted = {
            need
            for each in wanted
            for extra in ("", *each.extras)
            for need in _applying(needs[canonicalize_name(each.name)], markers | {"extra": extra})
        } - followed


def _applying(lines: Iterable[str], markers: Mapping[str, str]) -> set[Requirement]:
    parsed = map(Requirement, lines)
    return {each for each in parsed if not each.marker or each.marker.evaluate(markers)}


def _add(target: Path, pins: list[str], options: list[str]) -> None:
    # pip leaves a folder that is already in its target alone, and Azure's packages share one.
    with tempfile.TemporaryDirectory() as folder:
        run(
            *(sys.executable, "-m", "pip", "install", "--target", folder, "--no-deps"),
            # Some versions of pip check a wheel against their own Python, whatever --python-version
            # says.
            "--ignore-requires-python",
            *("--only-binary", ":all:", "--no-compile", *options, *pins),
        )
        # Console scripts name this machine's interpreter.
        shutil.rmtree(Path(folder, "bin"), ignore_errors=True)
        shutil.copytree(folder, target, dirs_exist_ok=True)
