"""The `__main__.py` of the VM Application that `forewarn enroll` publishes.

Usage: python forewarn.zip install|remove, on the package's own Python. `install` also updates.
After a reboot Azure runs the command again, so each is safe to repeat from any point.
Azure shows the operator only the exit code, so each cause has its own.
"""

import compileall
import hashlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

IN_THE_WAY, BAD_CONFIG, NO_SERVICE, NOT_RETIRED, TASK_RUNNING = range(11, 16)
FORMAT = 1
# Azure gives a command 30 minutes.
WAIT_S = 600
UNIT = "forewarn-agent.service"
START_ON_WINDOWS = ("-Command", "Start-ScheduledTask 'Forewarn agent'")

if sys.platform == "win32":
    PROGRAM = Path(os.environ["PROGRAMFILES"], "Forewarn")
    LIBRARY = PROGRAM / "lib"
    # install.ps1 writes this last.
    LAUNCHER = PROGRAM / "forewarn-agent.cmd"
    CONFIG = Path(os.environ["PROGRAMDATA"], "Forewarn")
else:
    PROGRAM = LIBRARY = Path("/usr/lib/forewarn-agent")
    LAUNCHER = Path("/usr/bin/forewarn-agent")
    CONFIG = Path("/etc/forewarn")
UNIT_FILE = Path("/usr/lib/systemd/system", UNIT)
# Version 0.2.0 installed the first file. The agent writes the second.
LOGIND_FILES = [
    Path(each, "systemd/logind.conf.d/zz-forewarn-agent.conf") for each in ("/usr/lib", "/run")
]
# Lists the config files that `enroll` installed. It exists for as long as the agent is installed.
RECORD = PROGRAM.with_name(f"{PROGRAM.name}.enrolled.json")
# The digest of the package, written once all of it is installed.
INSTALLED_FROM = PROGRAM / "package.sha256"
# The config to go back to. It is there only while a new config is on trial.
UNDO = CONFIG / ".before-enroll.json"

# Content and mode.
Files = dict[str, tuple[bytes, int]]


def fail(code: int, message: str) -> SystemExit:
    print(f"forewarn: {message}", file=sys.stderr)
    return SystemExit(code)


def install(unpacked: Path, config: Files, digest: bytes) -> None:
    undo_trial(unpacked)
    if is_in_place(config, digest):
        return
    ours = recorded()
    paths = [CONFIG / name for name in config if name not in (ours or ())]
    paths += [PROGRAM, LAUNCHER, UNIT_FILE] if ours is None else []
    if theirs := [str(each) for each in paths if each.exists()]:
        raise fail(IN_THE_WAY, f"{', '.join(theirs)} did not come from `forewarn enroll`.")
    waited = agent(unpacked / "lib", "--service", "await-task", str(WAIT_S)).returncode
    if waited == TASK_RUNNING:
        raise fail(TASK_RUNNING, "A task is still running, so nothing was changed.")
    if waited:
        raise fail(NO_SERVICE, "The new agent could not run here, so nothing was changed.")
    begin_trial(unpacked, ours or [], config)
    trials = ("check", "--offline"), ("run", "--dry-run")
    if any(agent(unpacked / "lib", *words).returncode for words in trials):
        undo_trial(unpacked)
        raise fail(BAD_CONFIG, "The new config fails its check. The old one is back.")
    record(config)
    UNDO.unlink()
    start_service(unpacked)
    write(INSTALLED_FROM, digest, 0o644)


def is_in_place(config: Files, digest: bytes) -> bool:
    """`enroll` takes back a failed update by installing the package that the VM still runs."""
    wanted = {CONFIG / name: content for name, (content, _) in config.items()}
    wanted[INSTALLED_FROM] = digest
    is_same = all(each.exists() and each.read_bytes() == wanted[each] for each in wanted)
    return is_same and bool(status().get("running"))


def begin_trial(unpacked: Path, ours: list[str], config: Files) -> None:
    """A config names its hooks by their full paths, so it can only be tried in its place."""
    record(ours)
    if sys.platform == "win32" and not LAUNCHER.exists():
        # This locks the config's folder, and starts nothing.
        record({*ours, "agent.toml"})
        powershell("-File", unpacked / "install.ps1")
    before = {name: saved_form(CONFIG / name) for name in ours}
    write(UNDO, json.dumps({"format": FORMAT, "files": before}).encode(), 0o600)
    record({*ours, *config})
    replace_config(ours, config)


def saved_form(file: Path) -> tuple[str, int] | None:
    return (file.read_bytes().hex(), file.stat().st_mode) if file.exists() else None


def undo_trial(unpacked: Path) -> None:
    """Undo the trial of this run, or of an earlier run that a reboot cut short."""
    if not UNDO.exists():
        return
    before = read(UNDO)
    files = {name: (bytes.fromhex(each[0]), each[1]) for name, each in before.items() if each}
    replace_config(recorded() or (), files)
    record(before)
    UNDO.unlink()
    if not before:
        remove(unpacked)
    elif sys.platform == "win32":
        powershell(*START_ON_WINDOWS)
    else:
        # After a reboot, the agent may have failed on the config that was on trial.
        subprocess.run(["systemctl", "start", UNIT])


def remove(unpacked: Path) -> None:
    undo_trial(unpacked)
    ours = recorded()
    if ours is None:
        return
    if ours and (LIBRARY / "__main__.py").exists():
        retire()
    remove_service(unpacked)
    replace_config(ours, {})
    delete(UNDO)
    with suppress(OSError):
        CONFIG.rmdir()
    delete(RECORD)


def retire() -> None:
    """A drained VM must not lose the agent that would bring it back."""
    if status().get("running"):
        agent(LIBRARY, "retire", "--wait", f"{WAIT_S}s")
    if (phase := status().get("phase", "serving")) not in ("serving", "rejoining"):
        raise fail(NOT_RETIRED, f"The VM is {phase}, so the agent stays.")


def status() -> dict[str, object]:
    return dict(json.loads(agent(LIBRARY, "status", "--json").stdout or "{}"))


def recorded() -> list[str] | None:
    return list(read(RECORD)) if RECORD.exists() else None


def read(file: Path) -> Any:
    saved = json.loads(file.read_bytes())
    if saved["format"] != FORMAT:
        raise fail(IN_THE_WAY, f"{file} is from a newer Forewarn.")
    return saved["files"]


def record(names: Iterable[str]) -> None:
    write(RECORD, json.dumps({"format": FORMAT, "files": sorted(names)}).encode(), 0o644)


def replace_config(old: Iterable[str], new: Files) -> None:
    for name in set(old) - set(new):
        delete(CONFIG / name)
        if sys.platform != "win32":
            with suppress(OSError):
                os.removedirs((CONFIG / name).parent)
    for name, (content, mode) in new.items():
        write(CONFIG / name, content, mode)


def write(path: Path, content: bytes, mode: int) -> None:
    """All at once, since the running agent may start a hook at any moment."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    draft.unlink(missing_ok=True)
    draft.touch(mode & 0o777)
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def delete(path: Path) -> None:
    for each in (path, draft_of(path)):
        each.unlink(missing_ok=True)


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.new")


def files_in(folder: Path) -> list[Path]:
    return [each.relative_to(folder) for each in sorted(folder.rglob("*")) if each.is_file()]


def start_service(unpacked: Path) -> None:
    if sys.platform == "win32":
        powershell("-File", unpacked / "install.ps1")
        powershell(*START_ON_WINDOWS)
        return
    replace_program(unpacked)
    for name in files_in(unpacked / "root"):
        target = "/" / name
        mode = 0o755 if target == LAUNCHER else 0o644
        write(target, (unpacked / "root" / name).read_bytes(), mode)
    delete(LOGIND_FILES[0])
    reload_systemd()
    require("systemctl", "enable", UNIT)
    # A task may have begun since the wait. The restart then comes when that has ended.
    require(LAUNCHER, "--service", "restart")


def replace_program(unpacked: Path) -> None:
    """It is whole and on the disk before it takes the old one's place."""
    new = unpacked / "program"
    shutil.copytree(unpacked / "lib", new)
    shutil.copytree(unpacked / "python", new / "python")
    # The service's user may be one who cannot write bytecode there.
    compileall.compile_dir(new, quiet=1)
    for name in files_in(new):
        with (new / name).open("rb") as file:
            os.fsync(file.fileno())
    with suppress(FileNotFoundError):
        PROGRAM.rename(unpacked / "replaced")
    new.rename(PROGRAM)


def remove_service(unpacked: Path) -> None:
    if sys.platform == "win32":
        powershell("-File", unpacked / "install.ps1", "-Uninstall")
        return
    if UNIT_FILE.exists():
        require("systemctl", "disable", "--now", UNIT)
        require("systemctl", "stop", "forewarn-agent-*")
    for file in [*("/" / name for name in files_in(unpacked / "root")), *LOGIND_FILES]:
        delete(file)
    # In one step, so that a reboot cannot leave half an agent.
    with suppress(FileNotFoundError):
        PROGRAM.rename(unpacked / "removed")
    shutil.rmtree("/var/lib/forewarn", ignore_errors=True)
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
    # The folder that holds `python`, which the command that Azure runs has made for this run.
    unpacked = Path(sys.executable).parents[1 if sys.platform == "win32" else 2]
    with zipfile.ZipFile(sys.argv[0]) as package:
        config = {
            each.filename.removeprefix("config/"): (package.read(each), each.external_attr >> 16)
            for each in package.infolist()
            if each.filename.startswith("config/")
        }
        if sys.platform != "win32":
            package.extractall(unpacked)
    if action == "install":
        digest = hashlib.sha256(Path(sys.argv[0]).read_bytes()).hexdigest()
        install(unpacked, config, digest.encode())
    else:
        remove(unpacked)


if __name__ == "__main__":
    main(*sys.argv[1:])
