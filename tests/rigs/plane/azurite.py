"""Azurite, started once for each test process."""

import base64
import os
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest

from forewarn_control.storage.backends.sqlite import SqliteStore
from forewarn_control.storage.limits import LimitedStore
from tests.rigs.processes.waiting import eventually

MAIN = Path(__file__).parents[3] / ".tools/azurite/node_modules/azurite/dist/src/table/main.js"
ACCOUNTS = [f"account{number}" for number in range(1000)]
ACCOUNT_KEY = base64.b64encode(b"only for tests").decode()


@contextmanager
def run_azurite(*options):
    """The Table service on loopback, in memory, with every account in ACCOUNTS. Gives its port."""
    assert MAIN.exists(), "Azurite is not installed: `make test` installs it"
    command = ["node", MAIN, "--tableHost", "127.0.0.1", "--tablePort", "0", *options]
    command += ["--disableTelemetry", "--silent", "--inMemoryPersistence"]
    accounts = ";".join(f"{name}:{ACCOUNT_KEY}" for name in ACCOUNTS)
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"AZURITE_ACCOUNTS": accounts},
            stdout=subprocess.DEVNULL,
        ) as process,
    ):
        try:
            yield eventually(lambda: _listening_port(process), "Azurite listens")
        finally:
            process.kill()


def _listening_port(process):
    assert process.poll() is None, "Azurite exited"
    sockets = psutil.Process(process.pid).net_connections("tcp")
    return next((each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN), None)


def connection_string(port, account):
    return (
        f"DefaultEndpointsProtocol=http;AccountName={account};AccountKey={ACCOUNT_KEY};"
        f"TableEndpoint=http://127.0.0.1:{port}/{account};"
    )


@pytest.fixture(scope="session")
def azurite_accounts():
    with run_azurite() as port:
        yield (connection_string(port, account) for account in ACCOUNTS)


@pytest.fixture
def azurite(azurite_accounts):
    """The connection string of an empty storage account that no other test uses."""
    return next(azurite_accounts)


@pytest.fixture(params=["sqlite", "azurite"])
def store(request, tmp_path):
    """An empty store of each kind, under Azure's limits."""
    if request.param == "sqlite":
        inner = SqliteStore(tmp_path / "store.db")
    else:
        # Imported here because every test run loads this plugin, and few need Azure's SDK.
        from forewarn_control.storage.backends.table_storage import TableStore

        inner = TableStore.from_connection_string(request.getfixturevalue("azurite"))
    with closing(inner):
        yield LimitedStore(inner)
