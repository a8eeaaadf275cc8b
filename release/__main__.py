"""Build release packages into dist/."""

import argparse
import hashlib
import shutil
import sys
import tempfile
from pathlib import Path

from forewarn_cli.bundle import runtime
from forewarn_cli.failures import Failure
from release import agent, function
from release.tools import ROOT, BuildError, run

LINUX_BUILDERS = {"deb": agent.build_deb, "rpm": agent.build_rpm}
PARTS = [*LINUX_BUILDERS, "windows", "function", "wheel"]


def build(part: str, work: Path, out: Path) -> list[Path]:
    if part in LINUX_BUILDERS:
        return [LINUX_BUILDERS[part](machine, work / machine, out) for machine in runtime.LINUX]
    if part == "windows":
        return [agent.build_windows_zip(work, out)]
    if part == "function":
        return [function.build(work / part, out)]
    run(sys.executable, "-m", "build", "--wheel", "--outdir", work, ROOT)
    return [Path(shutil.copy(next(work.glob("*.whl")), out))]


def write_checksums(out: Path) -> None:
    listing = out / "SHA256SUMS"
    lines = [
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n"
        for path in sorted(out.glob("forewarn-*"))
    ]
    listing.write_text("".join(lines), encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m release", description=__doc__)
    parser.add_argument(
        "parts", nargs="+", choices=["dist", *PARTS], help="the packages to build; dist builds all"
    )
    parser.add_argument("--out", type=Path, default=ROOT / "dist")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    parts = PARTS if "dist" in arguments.parts else arguments.parts
    failed = False
    # Each package needs tools of its own, so one that fails must not stop the rest.
    for part in parts:
        try:
            with tempfile.TemporaryDirectory() as work:
                packages = build(part, Path(work), out)
            for package in packages:
                print(f"{package} ({package.stat().st_size / 1e6:.1f} MB)", flush=True)
        except (BuildError, Failure) as error:
            print(f"The {part} package was not built: {error}", file=sys.stderr)
            failed = True
    write_checksums(out)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
