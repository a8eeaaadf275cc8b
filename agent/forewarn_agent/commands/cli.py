"""The `forewarn-agent` command."""

import argparse
import sys
from collections.abc import Sequence

from forewarn_agent.adapters.state_dir import StateDir
from forewarn_agent.commands import check, local, patch, protect, run
from forewarn_agent.commands.arguments import Commands, add_command, duration
from forewarn_agent.commands.terminal import say
from forewarn_agent.config.loading import load_config
from forewarn_agent.errors import Failure
from forewarn_protocol import __version__


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.handler(load_config(arguments.config), arguments))
    except Failure as failure:
        say(f"forewarn-agent: {failure}", file=sys.stderr)
        return failure.exit_code
    except OSError as error:
        hint = " Run this as the agent's user." if isinstance(error, PermissionError) else ""
        say(f"forewarn-agent: {error}.{hint}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="forewarn-agent",
        description="Drains this VM ahead of Azure's maintenance, and recovers it afterwards.",
        epilog="examples:\n  forewarn-agent check\n  forewarn-agent status\n\n"
        "exit codes: 0 done, 1 failed or found problems, 2 bad input",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    run.add_parser(commands)
    _add_reports(commands)
    _add_maintenance(commands)
    protect.add_parser(commands)
    patch.add_parser(commands)
    retire = add_command(
        commands,
        "retire",
        "take this VM out of its group; a drained VM recovers first",
        "forewarn-agent retire && systemctl disable --now forewarn-agent",
        lambda config, given: local.retire(StateDir(config.state_dir), given.wait),
    )
    _add_wait(retire, "10m")
    return parser


def _add_reports(commands: Commands) -> None:
    status = add_command(
        commands,
        "status",
        "show the VM's phase and events, and whether Azure and the control plane answer",
        "forewarn-agent status --json | jq -r .phase",
        lambda config, given: local.show_status(StateDir(config.state_dir), as_json=given.json),
    )
    checks = add_command(
        commands,
        "check",
        "test IMDS, the token, the control plane and the hooks, without draining",
        "forewarn-agent check --offline",
        lambda config, given: check.check(config, offline=given.offline, as_json=given.json),
    )
    checks.add_argument(
        "--offline",
        action="store_true",
        help="make no network call and run no hook, for use in an image build",
    )
    for parser in (status, checks):
        parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _add_maintenance(commands: Commands) -> None:
    summary = "take a turn in the group for your own work, such as patching or a reboot"
    steps = commands.add_parser(
        "maintenance", help=summary, description=f"{summary.capitalize()}."
    ).add_subparsers(metavar="STEP", required=True)
    begin = add_command(
        steps,
        "begin",
        "wait until this VM has a slot, has drained and has the go-ahead for your work; the VM "
        "then stays drained until `maintenance end`",
        'forewarn-agent maintenance begin --wait 1h --reason "kernel update" && reboot',
        lambda config, given: local.begin_maintenance(
            StateDir(config.state_dir),
            given.wait,
            given.reason,
            alone=given.alone,
            despite_no=given.despite_no,
        ),
    )
    _add_wait(begin, "30m")
    begin.add_argument(
        "--reason", default="", metavar="TEXT", help="why you are doing this; kept in history"
    )
    begin.add_argument(
        "--alone",
        action="store_true",
        help="go ahead even if no other VM of the group would be serving",
    )
    begin.add_argument(
        "--despite-no",
        action="store_true",
        help="go ahead even if can_spare says that the service cannot spare this VM",
    )
    end = add_command(
        steps,
        "end",
        "put this VM back into service, which frees its slot; for a stranded VM, start your "
        "service first",
        "forewarn-agent maintenance end",
        lambda config, given: local.end_maintenance(StateDir(config.state_dir), force=given.force),
    )
    end.add_argument(
        "--force",
        action="store_true",
        help="also end maintenance that other people began on this VM",
    )


def _add_wait(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--wait",
        type=duration,
        default=default,
        metavar="DURATION",
        help="give up after this long (default: %(default)s)",
    )
