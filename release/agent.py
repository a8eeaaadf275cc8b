"""The agent as a .deb, an .rpm and a zip for Windows, each with its dependencies inside."""

import shutil
from pathlib import Path

from forewarn_protocol import __version__
from release import contents
from release.tools import ROOT, run

PACKAGING = ROOT / "agent" / "packaging"
OLDEST_PYTHON = "3.10"


def build_library(folder: Path) -> Path:
    """Pure Python, so that one package serves every architecture and every later Python."""
    contents.install(
        folder,
        contents.AGENT_REQUIREMENTS,
        *("--platform=any", "--implementation=py", f"--python-version={OLDEST_PYTHON}"),
    )
    contents.copy_packages(folder, "protocol/forewarn_protocol", "agent/forewarn_agent")
    shutil.copy(PACKAGING / "__main__.py", folder)
    return folder


def build_deb(library: Path, work: Path, out: Path) -> Path:
    _lay_out_linux(library, work)
    control = work / "DEBIAN"
    control.mkdir()
    control.chmod(0o755)
    for template in (PACKAGING / "deb").iterdir():
        _render(template, control).chmod(0o644 if template.name == "control" else 0o755)
    package = out / "forewarn-agent.deb"
    run("dpkg-deb", "--build", "--root-owner-group", "-Zgzip", work, package)
    return package


def build_rpm(library: Path, work: Path, out: Path) -> Path:
    _lay_out_linux(library, work / "payload")
    spec = _render(PACKAGING / "rpm" / "forewarn-agent.spec", work)
    package = out / "forewarn-agent.rpm"
    macros = {
        "payload": work / "payload",
        "_topdir": work,
        "_rpmdir": out,
        "_build_name_fmt": package.name,
    }
    run("rpmbuild", "-bb", *(f"--define={name} {value}" for name, value in macros.items()), spec)
    return package


def build_windows_zip(library: Path, work: Path, out: Path) -> Path:
    shutil.copytree(library, work / "lib")
    for name in ("agent.toml", "windows/install.ps1", "windows/supervise.py"):
        shutil.copy(PACKAGING / name, work)
    return contents.write_zip(work, out / "forewarn-agent-windows.zip")


def _lay_out_linux(library: Path, root: Path) -> None:
    shutil.copytree(library, root / "usr/lib/forewarn-agent")
    (root / "etc/forewarn/agent.d").mkdir(parents=True)
    for source, folder in {
        "agent.toml": "usr/share/forewarn-agent",
        "linux/forewarn-agent": "usr/bin",
        "linux/forewarn-agent.service": "usr/lib/systemd/system",
        "linux/zz-forewarn-agent.conf": "usr/lib/systemd/logind.conf.d",
    }.items():
        (root / folder).mkdir(parents=True)
        shutil.copy(PACKAGING / source, root / folder)
    contents.reset_modes(root)
    (root / "usr/bin/forewarn-agent").chmod(0o755)


def _render(template: Path, folder: Path) -> Path:
    scriptlets = (PACKAGING / "linux" / "scriptlets.sh").read_text(encoding="utf-8").rstrip()
    text = template.read_text(encoding="utf-8")
    rendered = folder / template.name
    rendered.write_text(
        text.replace("@VERSION@", __version__).replace("@SCRIPTLETS@", scriptlets), encoding="utf-8"
    )
    return rendered
