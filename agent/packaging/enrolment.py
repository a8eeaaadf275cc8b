"""The `__main__.py` of the VM Application that `forewarn enroll` publishes.

Usage: python forewarn.zip install|remove    `install` also updates, and is safe to repeat.
Azure shows the operator only the exit code, so each cause has its own.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

OLD_PYTHON, IN_THE_WAY, BAD_CONFIG, NO_SERVICE, NOT_RETIRED = range(10, 15)
OLDEST_PYTHON = (3, 10)
RECORD_FORMAT = 1
# Azure gives a command 30 minutes.
RETIRE_WAIT = "10m"
UNIT = "forewarn-agent.service"

if sys.version_info[:2] < OLDEST_PYTHON:
    sys.exit(OLD_PYTHON)

if sys.platform == "win32":
    PROGRAM = Path(os.environ["PROGRAMFILES"], "Forewarn")
    CONFIG = Path(os.environ["PROGRAMDATA"], "Forewarn")
else:
    PROGRAM = Path("/usr/lib/forewarn-agent")
    CONFIG = Path("/etc/forewarn")
LAUNCHER = Path("/usr/bin/forewarn-agent")
UNIT_FILE = Path("/usr/lib/systemd/system", UNIT)
LOGIND_FILE = Path("/usr/lib/systemd/logind.conf.d/zz-forewarn-agent.conf")
# The config files that are ours. It is there for as long as the agent is.
RECORD = PROGRAM.with_name(f"{PROGRAM.name}.enrolled.json")

# Content and mode.
Files = dict[str, tuple[bytes, int]]


def fail(code: int, message: str) -> SystemExit:
    print(f"forewarn: {message}", file=sys.stderr)
    return SystemExit(code)


def install(unpacked: Path, config: Files) -> None:
    ours = recorded()
    paths = [CONFIG / name for name in config if name not in (ours or ())]
    paths += [PROGRAM, LAUNCHER, UNIT_FILE] if ours is None else []
    if theirs := [str(each) for each in paths if each.exists()]:
        raise fail(IN_THE_WAY, f"{', '.join(theirs)} did not come from `forewarn enroll`.")
    before = {
        name: ((CONFIG / name).read_bytes(), (CONFIG / name).stat().st_mode)
        for name in ours or ()
        if (CONFIG / name).exists()
    }
    record({*before, *config})
    if sys.platform == "win32" and not PROGRAM.exists():
        # This locks the config's folder, and starts nothing.
        powershell("-File", unpacked / "install.ps1", "-Python", sys.executable)
    replace_config(before, config)
    trials = ("check", "--offline"), ("run", "--dry-run")
    if any(agent(unpacked / "lib", *words).returncode for words in trials):
        replace_config(config, before)
        record(before)
        if sys.platform == "win32" and ours is None:
            remove_service(unpacked)
        if not PROGRAM.exists():
            RECORD.unlink()
        raise fail(BAD_CONFIG, "The new config fails its check. The old one is back.")
    record(config)
    start_service(unpacked)


def remove(unpacked: Path) -> None:
    ours = recorded()
    if ours is None:
        return
    if (PROGRAM / "__main__.py").exists():
        retire()
    remove_service(unpacked)
    replace_config(ours, {})
    RECORD.unlink()


def retire() -> None:
    """A drained VM must not lose the agent that would bring it back."""

    def status() -> dict[str, object]:
        return dict(json.loads(agent(PROGRAM, "status", "--json").stdout or "{}"))

    if status().get("running"):
        agent(PROGRAM, "retire", "--wait", RETIRE_WAIT)
    if (phase := status().get("phase", "serving")) not in ("serving", "rejoining"):
        raise fail(NOT_RETIRED, f"The VM is {phase}, so the agent stays.")


def recorded() -> list[str] | None:
    if not RECORD.exists():
        return None
    saved = json.loads(RECORD.read_bytes())
    if saved["format"] != RECORD_FORMAT:
        raise fail(IN_THE_WAY, f"{RECORD} is from a newer Forewarn.")
    return list(saved["files"])


def record(names: Iterable[str]) -> None:
    write(RECORD, json.dumps({"format": RECORD_FORMAT, "files": sorted(names)}).encode(), 0o644)


def replace_config(old: Iterable[str], new: Files) -> None:
    for name in set(old) - set(new):
        (CONFIG / name).unlink(missing_ok=True)
        if sys.platform != "win32":
            with suppress(OSError):
                os.removedirs((CONFIG / name).parent)
    for name, (content, mode) in new.items():
        write(CONFIG / name, content, mode)


def write(path: Path, content: bytes, mode: int) -> None:
    """All at once, since the running agent may start a hook at any moment."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.touch(mode & 0o777)
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def start_service(unpacked: Path) -> None:
    if sys.platform == "win32":
        powershell("-File", unpacked / "install.ps1", "-Python", sys.executable)
        powershell("-Command", "Start-ScheduledTask 'Forewarn agent'")
        return
    shutil.rmtree(PROGRAM, ignore_errors=True)
    # Not `copy2`, which would bring the download folder's SELinux label along.
    for source in (unpacked / "lib").rglob("*.py"):
        target = PROGRAM / source.relative_to(unpacked / "lib")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    write(LAUNCHER, (unpacked / LAUNCHER.name).read_bytes(), 0o755)
    write(UNIT_FILE, (unpacked / UNIT).read_bytes(), 0o644)
    write(LOGIND_FILE, (unpacked / LOGIND_FILE.name).read_bytes(), 0o644)
    reload_systemd()
    require("systemctl", "enable", UNIT)
    # Not stop and start: only a restart keeps the probe's socket.
    require("systemctl", "restart", UNIT)


def remove_service(unpacked: Path) -> None:
    if sys.platform == "win32":
        powershell("-File", unpacked / "install.ps1", "-Uninstall")
        return
    if UNIT_FILE.exists():
        require("systemctl", "disable", "--now", UNIT)
    for file in (UNIT_FILE, LOGIND_FILE, LAUNCHER):
        file.unlink(missing_ok=True)
    for folder in (PROGRAM, Path("/var/lib/forewarn")):
        shutil.rmtree(folder, ignore_errors=True)
    reload_systemd()


def reload_systemd() -> None:
    require("systemctl", "daemon-reload")
    # logind reads its drop-ins again, if it is running. A restart could end people's sessions.
    subprocess.run(["systemctl", "kill", "--signal=HUP", "systemd-logind.service"])


def agent(library: Path, *words: str) -> subprocess.CompletedProcess[bytes]:
    done = subprocess.run([sys.executable, "-I", "-B", library, *words], stdout=subprocess.PIPE)
    sys.stdout.buffer.write(done.stdout)
    return done


def powershell(*words: str | Path) -> None:
    require("powershell.exe", "-NoProfile", "-NonInteractive", "-ExecutionPolicy", "Bypass", *words)


def require(*command: str | Path) -> None:
    if not shutil.which(command[0]) or subprocess.run(command).returncode:
        raise fail(NO_SERVICE, f"`{' '.join(map(str, command))}` failed.")


def main(action: str) -> None:
    os.umask(0o022)
    archive = Path(sys.argv[0]).absolute()
    with zipfile.ZipFile(archive) as package, tempfile.TemporaryDirectory(dir=archive.parent) as to:
        package.extractall(to)
        config = {
            each.filename.removeprefix("config/"): (package.read(each), each.external_attr >> 16)
            for each in package.infolist()
            if each.filename.startswith("config/")
        }
        if action == "install":
            install(Path(to), config)
        else:
            remove(Path(to))


if __name__ == "__main__":
    main(*sys.argv[1:])
