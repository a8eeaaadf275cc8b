"""The demo from start to end, however it ends."""

import shlex
import shutil
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final, NoReturn

from rich.console import Console

from forewarn_cli.client.control import ControlClient
from forewarn_cli.failures import Failure
from forewarn_cli.local.demo.board import budgets
from forewarn_cli.local.demo.narrator import Narrator
from forewarn_cli.local.demo.prompt import Prompt
from forewarn_cli.local.demo.setup import Setup, confirm_hooks, read_setup
from forewarn_cli.local.demo.story import Story
from forewarn_cli.local.demo.summary import summarise
from forewarn_cli.local.demo.world import GROUPS, SET_SIZES, World
from forewarn_cli.output import stdout, styled
from forewarn_contract.policy.document import parse_policy

INTERRUPTED: Final = 130


def run(stay: bool, policy: Path | None, agent_config: Path | None) -> int:
    setup = read_setup(policy, agent_config)
    if not confirm_hooks(setup):
        raise Failure("Nothing was run.")
    console = stdout()
    _on_interrupt(_stop)
    try:
        with ExitStack() as cleanup:
            try:
                _perform(cleanup, setup, console, stay)
            finally:
                _on_interrupt(signal.SIG_IGN)
    except KeyboardInterrupt:
        console.print("\nStopped. Nothing is left running.")
        # An interrupt is how `--stay` is meant to end.
        return 0 if stay else INTERRUPTED
    return 0


def _perform(cleanup: ExitStack, setup: Setup, console: Console, stay: bool) -> None:
    _introduce(setup, console)
    directory = cleanup.enter_context(TemporaryDirectory(prefix="forewarn-demo-"))
    world = cleanup.enter_context(closing(World(Path(directory), setup)))
    # An interrupt lands in the main thread only, so it cannot lose a process that is half started.
    with ThreadPoolExecutor() as pool:
        pool.submit(world.start).result()
    narrator = Narrator(world.control, console)
    story = Story(world, narrator, console)
    story.wait_for_members()
    console.print(budgets(world.control), soft_wrap=True)
    links = _open_dashboard(cleanup, world) if stay else ""
    if stay:
        console.print(f"\n{links}", soft_wrap=True)

    played = story.play()
    happened = summarise(console, played, world.control.history(), may_differ=bool(setup.files))
    if stay:
        console.print(f"\n{links}\n", soft_wrap=True)
        Prompt(world, narrator, console).run()
    if not (happened or setup.files):
        raise Failure("The story did not happen as it should. Please report the output above.")
    if not stay:
        console.print("To raise events yourself and see the dashboard:")
        console.print(f"    {_command('forewarn', 'demo', '--stay')}", soft_wrap=True)


def _introduce(setup: Setup, console: Console) -> None:
    agents = sum(SET_SIZES.values())
    console.print(styled("Forewarn demo", "bold"))
    console.print(f"{agents} real agents and the real control plane run here, under a fake Azure.")
    for file in setup.files:
        console.print(f"Using {file}.", soft_wrap=True)
    policy = parse_policy(setup.policy)
    if policy.groups and not any(map(policy.rule_for, GROUPS)):
        note = f"No [[groups]] rule matches {' or '.join(GROUPS)}, so only [defaults] applies."
        console.print(styled(note, "yellow"), soft_wrap=True)
    if policy.alerts:
        console.print("Alerts are shown here, and sent nowhere.")


def _open_dashboard(cleanup: ExitStack, world: World) -> str:
    # Imported here, as it takes a second and only `--stay` needs it.
    from forewarn_cli.dashboard.server import Dashboard

    dashboard = cleanup.enter_context(Dashboard(ControlClient(world.control.url, None)))
    config = str(world.machines["web_0"].config_file)
    return (
        f"Dashboard:     {dashboard.url}\n"
        f"Command line:  {_command('forewarn', 'status', '--url', world.control.url)}\n"
        f"On web_0:      {_command('forewarn-agent', 'status', '--config', config)}"
    )


def _command(program: str, *words: str) -> str:
    """As it can be pasted. `make demo` installs into a folder that is not on PATH."""
    if not shutil.which(program):
        program = str(Path(sys.executable).with_name(program))
    return shlex.join([program, *words])


def _on_interrupt(handler: Callable[[int, Any], None] | signal.Handlers) -> None:
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)
    # Windows has no hang-up, and `nohup` asks that it be ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handler)


def _stop(number: int, frame: object) -> NoReturn:
    # A second Ctrl-C must not cut the clean-up short.
    _on_interrupt(signal.SIG_IGN)
    raise KeyboardInterrupt
