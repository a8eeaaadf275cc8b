"""`forewarn serve`."""

import errno
import logging
import os
import socket
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

import typer

from forewarn_cli.failures import Failure, UsageError, cause_of
from forewarn_cli.options import LOCAL_PORT
from forewarn_cli.output import one_line, stderr, stdout
from forewarn_control.core.state.timings import Timings

if TYPE_CHECKING:
    from forewarn_control.services.plane import ControlPlane
    from forewarn_control.storage.model import Store

# A local sweep costs nothing, and alerts wait for it.
LOCAL_SWEEP_S: Final = 5
DATABASE_NAME: Final = "forewarn.db"
STORAGE_VARIABLE: Final = "FOREWARN_STORAGE"


def serve(
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65535, metavar="N", help="The port on 127.0.0.1. 0 picks a free port."
        ),
    ] = LOCAL_PORT,
    data: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the SQLite database.")
    ] = Path("forewarn-data"),
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Apply this policy at start.")
    ] = None,
    storage: Annotated[
        str | None,
        typer.Option(metavar="CONNECTION", hidden=True),
    ] = None,
    history_days: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many days of history to keep. Default: 400."),
    ] = None,
    timing: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the control plane on loopback, trusting local callers.

    Each record of history is also written to stderr, as a line of JSON. To keep the data in
    Table Storage or Azurite, and not in SQLite, put the connection string in the environment
    variable FOREWARN_STORAGE.

    Examples:
      forewarn serve --port 7071 --data ./forewarn-data --policy policy.toml
      forewarn serve --history-days 30
    """
    from forewarn_cli.policy_file import read_policy
    from forewarn_control.hosts import server
    from forewarn_control.hosts.settings import MAX_HISTORY_DAYS
    from forewarn_control.identity.local import LocalDirectory
    from forewarn_control.services.plane import DEFAULT_HISTORY_DAYS, ControlPlane
    from forewarn_control.storage.limits import LimitedStore

    # All that was typed is checked before anything is opened or written.
    days, timings = history_days or DEFAULT_HISTORY_DAYS, _timings(timing or [])
    if days > MAX_HISTORY_DAYS:
        raise UsageError(f"--history-days may be {MAX_HISTORY_DAYS} at most.")
    text = None if policy is None else read_policy(policy)
    connection = _connection(storage)
    tables = None if connection is None else _table_store(connection)

    logging.basicConfig(format="%(message)s")
    logging.getLogger("forewarn.history").setLevel(logging.INFO)
    with _listen(port) as listener:
        store = LimitedStore(tables or _sqlite_store(data))
        plane = ControlPlane(store, LocalDirectory(), timings, history_days=days)
        version = _start_policy(plane, text, STORAGE_VARIABLE if tables else "--data")
        host, port = listener.getsockname()
        stdout().print(
            f"Forewarn is serving at http://{host}:{port} with",
            f"policy version {version}" if version else "the default policy",
            f"and its data in {'Table Storage' if tables else data / DATABASE_NAME}.",
            soft_wrap=True,
        )
        server.serve(plane, listener)


def _timings(settings: list[str]) -> Timings:
    names = [field.name for field in fields(Timings)]
    values: dict[str, float] = {"sweep_s": LOCAL_SWEEP_S}
    for name, _, value in (setting.partition("=") for setting in settings):
        if name not in names or not value.replace(".", "", 1).isdecimal() or not float(value):
            raise UsageError(f"--timing takes NAME=NUMBER, above zero, for: {', '.join(names)}.")
        values[name] = float(value)
    return Timings(**values)


def _listen(port: int) -> socket.socket:
    from forewarn_contract.web.loopback import listen

    try:
        return listen(port)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Failure(
                f"Port {port} is in use. Stop the program that uses it, or give another --port."
            ) from error
        cause = os.strerror(error.errno or 0).lower()
        raise Failure(f"Cannot listen on port {port}: {cause}. Give another --port.") from error


def _connection(typed: str | None) -> str | None:
    if typed is None:
        return os.environ.get(STORAGE_VARIABLE)
    # The one connection string that holds no secret.
    if typed.strip(" ;").lower() != "usedevelopmentstorage=true":
        raise UsageError(
            "Other users can see --storage in `ps`. Put the connection string in the environment "
            f"variable {STORAGE_VARIABLE}, and leave out --storage."
        )
    return typed


def _table_store(connection: str) -> "Store":
    from forewarn_control.storage.backends.table_storage import TableStore

    try:
        return TableStore.from_connection_string(connection)
    except ValueError as error:
        raise UsageError(f"{STORAGE_VARIABLE}: {error}") from None


def _sqlite_store(folder: Path) -> "Store":
    from forewarn_control.storage.backends.sqlite import SqliteStore
    from forewarn_control.storage.model import StoreError

    try:
        folder.mkdir(parents=True, exist_ok=True)
        return SqliteStore(folder / DATABASE_NAME)
    except FileExistsError as error:
        raise UsageError(f"{folder} is not a folder. Give another --data.") from error
    except OSError as error:
        raise Failure(f"Cannot make {folder}: {cause_of(error)}. Give another --data.") from error
    except StoreError as error:
        raise Failure(f"{str(error).rstrip('.')}. Move it away, or give another --data.") from error


def _start_policy(plane: "ControlPlane", text: str | None, store_option: str) -> int:
    """The live version. Reading it also shows that the store works."""
    from forewarn_contract.refusals import Refusal
    from forewarn_control.identity.local import LocalGate
    from forewarn_control.services.policies import apply_policy, plan_policy
    from forewarn_control.storage.model import StoreError
    from forewarn_control.storage.rows.fleet import current_policy

    try:
        if text is None:
            return current_policy(plane.store).version
        # Groups that joined since the last run must not keep the same command from starting.
        for rule in plan_policy(plane, text).idle_rules:
            if rule.refused:
                stderr().print(one_line(f"Warning: {rule}"), soft_wrap=True)
        actor = LocalGate().identify(None).name
        return apply_policy(plane, text, None, actor, allow_unmatched=True).version
    except StoreError as error:
        raise Failure(f"{str(error).rstrip('.')}. Check {store_option}.") from error
    except Refusal as error:
        raise Failure(error.message) from error
