"""`forewarn-agent run`: puts the parts together, keeps the time, and feeds the watchdog."""

import os
import queue
import signal
import threading
import time
import traceback
import uuid
from typing import Final

from forewarn_agent.adapters.control_plane import ControlLink
from forewarn_agent.adapters.drivers import hooks_for
from forewarn_agent.adapters.hooks import hook_environment, program_of, trust_problem
from forewarn_agent.adapters.imds import Imds
from forewarn_agent.adapters.log import log, writing_log
from forewarn_agent.adapters.logind import ShutdownDelay, runs_systemd
from forewarn_agent.adapters.probe import listener_for
from forewarn_agent.adapters.state_dir import CorruptState, StateDir
from forewarn_agent.adapters.tasks import Tasks
from forewarn_agent.adapters.traffic import Traffic
from forewarn_agent.config.loading import Config
from forewarn_agent.daemon.executor import Executor, read_clock
from forewarn_agent.daemon.poller import POLL_S, Poller
from forewarn_agent.errors import ConfigError
from forewarn_agent.lifecycle import Lifecycle, Saved, SetTraffic, ShutdownDelayed, traffic_at_start
from forewarn_agent.system import system
from forewarn_protocol import __version__

# The longest that the main thread sleeps. It bounds the wait of a request while IMDS hangs,
# and of another try at whatever the disk refused.
TEND_S: Final = 5.0
PINGS_PER_WATCHDOG: Final = 3

# Each is an exit code, or None to look at the time again. Safe to use from a signal handler.
Wakeups = queue.SimpleQueue[int | None]


@writing_log()
def run(config: Config) -> int:
    wakeups: Wakeups = queue.SimpleQueue()
    for number in system.STOP_SIGNALS:
        signal.signal(number, lambda *_: wakeups.put(0))
    threading.excepthook = lambda crash: _on_crash(crash.exc_value, wakeups)
    supervisor = system.Supervisor()
    executor, poller = _start(config, supervisor, wakeups)
    # Before IMDS has answered, so that the boot does not wait on it.
    supervisor.ready()
    exit_code = _keep_time(executor, poller, supervisor, wakeups)
    supervisor.stopping()
    executor.stop(announce_shutdown=system.is_shutting_down)
    log("info", "The agent has stopped.")
    return exit_code


def _start(
    config: Config, supervisor: "system.Supervisor", wakeups: Wakeups
) -> tuple[Executor, Poller]:
    # A test that sets the rate of polls does not want calls slowed to IMDS's rate limit.
    imds = Imds(config.imds_url, paced=config.poll_s is None)
    control = ControlLink(config, imds)
    vet_hooks(config)
    state_dir = StateDir(config.state_dir)
    state_dir.claim()
    saved, was_corrupt = _load(state_dir)
    boot_id = config.boot_id_file.read_text() if config.boot_id_file else system.boot_id()
    initial = traffic_at_start(config.settings, saved, boot_id)
    if was_corrupt and not config.observe:
        initial = SetTraffic(drained=True, probe_ok=False)
    look_every_s = config.poll_s or POLL_S
    listener = listener_for(config.traffic, supervisor)
    traffic = Traffic(
        config.flag_file,
        state_dir.former_flags(config.flag_file),
        listener,
        initial,
        owns_empty_flags=initial.drained and not (saved and saved.has_foreign_flag),
        look_every_s=look_every_s,
    )
    shutdown = ShutdownDelay(config.drain_lead_s)
    _shed_private_variables()
    hooks, tasks = hooks_for(config), Tasks(config.tasks, config.state_dir, config.boot_id_file)
    executor = Executor(
        state_dir,
        imds,
        control,
        hooks,
        tasks,
        traffic,
        shutdown,
        lambda: wakeups.put(None),
        look_every_s,
    )
    poller = Poller(config, imds, executor)

    def on_shutdown() -> None:
        executor.tell(ShutdownDelayed(str(uuid.uuid4()).upper()))

    def watch_feed() -> None:
        vm, is_told = poller.identify(saved.vm if saved else None)
        is_unconfirmed = not is_told and bool(
            saved and (saved.is_unconfirmed or saved.boot_id != boot_id)
        )
        log("info", "The agent is watching the feed.", vm=vm.name, version=__version__)
        now = read_clock()
        executor.begin(
            Lifecycle(
                config.settings,
                vm,
                boot_id,
                saved,
                now,
                state_was_corrupt=was_corrupt,
                is_unconfirmed=is_unconfirmed,
            )
        )
        if is_unconfirmed:
            threading.Thread(target=poller.confirm_identity, daemon=True).start()
        if config.delays_shutdowns and runs_systemd():
            threading.Thread(target=shutdown.watch, args=(on_shutdown,), daemon=True).start()
        if config.settings.facts.is_asked:
            threading.Thread(target=poller.watch_tags, daemon=True).start()
        poller.poll_forever(vm)

    threading.Thread(target=watch_feed, daemon=True).start()
    return executor, poller


def _shed_private_variables() -> None:
    """A driver's idle check runs in this process, and its programs get this environment."""
    kept = hook_environment()
    for name in os.environ.keys() - kept.keys():
        del os.environ[name]
    os.environ.update(kept)


def vet_hooks(config: Config) -> None:
    if config.flag_problem:
        raise ConfigError(config.flag_problem)
    hooks = {f"{name} hook": command for name, command in config.hooks.items()}
    tasks = {f"{name} task": command for name, command in config.task_programs.items()}
    for what, command in {**hooks, **tasks}.items():
        program = program_of(command)
        if program is None:
            # Not fatal: it may be deployed later, and the other hooks are still worth running.
            log("warning", f"The {what} does not exist, so it will fail.", command=command)
        elif problem := trust_problem(command, program):
            raise ConfigError(f"The {what} is refused: {problem}")
        elif problem := system.launch_problem(program):
            log("warning", f"The {what} will fail: {problem}")


def _load(state_dir: StateDir) -> tuple[Saved | None, bool]:
    try:
        return state_dir.load(), False
    except CorruptState as fault:
        log("error", str(fault))
        return None, True


def _keep_time(
    executor: Executor, poller: Poller, supervisor: "system.Supervisor", wakeups: Wakeups
) -> int:
    ping_s = (supervisor.watchdog_s or float("inf")) / PINGS_PER_WATCHDOG
    ping_at = time.monotonic() if supervisor.watchdog_s else float("inf")
    while True:
        executor.tend()
        now = time.monotonic()
        if now >= ping_at:
            ping_at = now + ping_s
            if poller.is_alive:
                supervisor.alive()
        try:
            exit_code = wakeups.get(
                timeout=max(min(executor.wake_at, ping_at, now + TEND_S) - now, 0)
            )
        except queue.Empty:
            continue
        if exit_code is not None:
            return exit_code


def _on_crash(error: BaseException | None, wakeups: Wakeups) -> None:
    """An agent with a dead thread would look well and do nothing. Its supervisor restarts it."""
    trace = "".join(traceback.format_exception(error))
    log("error", "The agent is stopping after an internal error.", traceback=trace)
    wakeups.put(1)
