"""`forewarn-agent run`, and what becomes of an agent that cannot start."""

import argparse
import errno
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

from forewarn_agent.adapters import probe
from forewarn_agent.adapters.control_plane import ControlLink
from forewarn_agent.adapters.imds import Imds
from forewarn_agent.adapters.log import log, writing_log
from forewarn_agent.adapters.state_dir import CorruptState, StateDir
from forewarn_agent.commands.arguments import Commands, add_command
from forewarn_agent.config.loading import Config, load_config
from forewarn_agent.daemon import runtime
from forewarn_agent.errors import ConfigError, Failure
from forewarn_agent.system import system

LOOK_EVERY_S: Final = 1.0


def add_parser(commands: Commands) -> None:
    parser = add_command(
        commands,
        "run",
        "run the agent: watch Azure's Scheduled Events, and drain and recover this VM",
        "forewarn-agent run --dry-run && systemctl restart forewarn-agent",
        lambda config, given: _dry_run(config) if given.dry_run else _run(config, given),
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="do not start; only report anything that would keep the agent from starting",
    )


def _run(config: Config, given: argparse.Namespace) -> int:
    supervisor = system.Supervisor()
    if supervisor.is_present and _awaited(given.config):
        return _wait_for_provisioning(given.config, supervisor)
    try:
        return runtime.run(config)
    except (Failure, OSError):
        # Probes would wait on a socket that nobody reads.
        supervisor.drop_socket()
        raise


@writing_log()
def _wait_for_provisioning(file: Path | None, supervisor: "system.Supervisor") -> int:
    """Ends once the config is whole. The supervisor then starts whichever version is installed."""
    supervisor.drop_socket()
    # What writes the drop-in may itself wait for the boot to end.
    supervisor.ready()
    said = ""
    while problem := _awaited(file):
        if problem != said:
            said = problem
            log("warning", f"The agent is waiting for its config: {problem}")
        supervisor.alive()
        time.sleep(LOOK_EVERY_S)
    return 0


def _awaited(file: Path | None) -> str:
    try:
        load_config(file).require_control_plane()
    except ConfigError as error:
        return str(error)
    return ""


@writing_log()
def _dry_run(config: Config) -> int:
    """Raise any error that would stop a start.

    It is safe beside a running agent. `check` is stricter: it also fails on faults that a start
    would only log.
    """
    ControlLink(config, Imds(config.imds_url))
    runtime.vet_hooks(config)
    state_dir = StateDir(config.state_dir)
    if system.CALLER_IS_AGENT:
        state_dir.require_trust()
    with suppress(CorruptState):
        state_dir.load()
    if not config.boot_id_file:
        system.boot_id()
    if config.traffic and config.traffic.probe_port:
        address, port = config.traffic.probe_bind, config.traffic.probe_port
        try:
            probe.bind(address, port).close()
        except OSError as error:
            if error.errno != errno.EADDRINUSE or not probe.answers_on(address, port):
                problem = f"The probe cannot listen on port {port}: {error.strerror}."
                raise Failure(problem) from None
    return 0
