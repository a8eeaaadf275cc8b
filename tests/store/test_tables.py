"""TableStore when the network or the service misbehaves."""

import re
import threading
import traceback
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from forewarn_control.storage.backends import table_storage
from forewarn_control.storage.backends.table_storage import TableStore
from forewarn_control.storage.model import EVERYTHING, Conflict, Expect, Put, StoreError, Table
from tests.rigs.plane.azurite import ACCOUNT_KEY

CALLS = {
    "get": lambda store: store.get(Table.LIVE, "p", "k"),
    "query": lambda store: list(store.query(Table.LIVE, EVERYTHING)),
    "put": lambda store: store.transact(Table.LIVE, "p", [Put("k", "", Expect.ABSENT)]),
    "batch": lambda store: store.transact(
        Table.LIVE, "p", [Put(key, "", Expect.ABSENT) for key in "ab"]
    ),
}


class Relay(BaseHTTPRequestHandler):
    """Passes calls to Azurite, after playing the faults that the test has lined up."""

    def handle_call(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, bytes):
            self.wfile.write(fault)
        elif fault == "hang":
            self.rfile.read()
        else:
            with closing(HTTPConnection("127.0.0.1", self.server.azurite_port)) as upstream:
                upstream.request(self.command, self.path, body, dict(self.headers))
                reply = upstream.getresponse()
                content = reply.read()
            if fault != "lose the reply":
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name.lower() not in ("transfer-encoding", "connection"):
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

    do_GET = do_PUT = do_POST = handle_call


@pytest.fixture
def relay(azurite, monkeypatch):
    monkeypatch.setattr(table_storage, "RETRY_BACKOFF_S", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.faults = []
        server.azurite_port = int(re.search(r":(\d+)/", azurite)[1])
        server.connection = azurite.replace(f":{server.azurite_port}/", f":{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("keys", [["k"], ["k", "other"]], ids=["alone", "in a batch"])
def test_a_commit_whose_reply_is_lost_is_applied_once_and_never_called_a_success(relay, keys):
    store = TableStore.from_connection_string(relay.connection)
    etags = store.transact(Table.LIVE, "p", [Put(key, "1", Expect.ABSENT) for key in keys])
    relay.faults.append("lose the reply")
    with pytest.raises((Conflict, StoreError)):
        store.transact(Table.LIVE, "p", [Put(key, "2", etags[key]) for key in keys])
    assert [row.data for row in store.query(Table.LIVE, EVERYTHING)] == ["2"] * len(keys)


@pytest.mark.parametrize("call", CALLS)
def test_a_brief_fault_is_retried(relay, call):
    store = TableStore.from_connection_string(relay.connection)
    relay.faults.append(b"HTTP/1.0 503 Server Busy\r\n\r\n")
    CALLS[call](store)
    assert relay.faults == []


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "fault",
    [
        "hang",
        b"",
        b"not HTTP",
        b"HTTP/1.0 500 Oops\r\n\r\n",
        b"HTTP/1.0 404 Not Found\r\nContent-Type: text/html\r\n\r\n<p>A proxy's page</p>",
        b"HTTP/1.0 403 Forbidden\r\nContent-Type: application/json\r\n\r\n"
        b'{"odata.error": {"code": "AuthenticationFailed", "message": {"value": "SECRET"}}}',
        b"HTTP/1.0 202 Accepted\r\nContent-Type: application/json\r\n\r\n{",
    ],
    ids=["hang", "closed", "garbage", "500", "foreign 404", "403", "cut short"],
)
def test_a_lasting_fault_is_a_store_error_that_holds_no_secret(relay, monkeypatch, call, fault):
    if fault == "hang":
        monkeypatch.setattr(table_storage, "READ_TIMEOUT_S", 0.03)
    signature = "sv=2019-02-02&sig=" + "SECRET"
    store = TableStore.from_connection_string(
        f"TableEndpoint=http://127.0.0.1:{relay.server_port}/a;SharedAccessSignature={signature}"
    )
    relay.faults += [fault] * 10
    with pytest.raises(StoreError) as caught:
        CALLS[call](store)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    assert len(relay.faults) >= 10 - 1 - table_storage.RETRIES


def test_a_wrong_key_is_not_mistaken_for_an_empty_store(azurite):
    store = TableStore.from_connection_string(azurite.replace(ACCOUNT_KEY, "d3Jvbmc="))
    for call in CALLS.values():
        with pytest.raises(StoreError, match=r"403.*Check the key"):
            call(store)


@pytest.mark.parametrize("text", ["", "SECRET", "AccountKey=SECRET"])
def test_a_bad_connection_string_is_refused_without_being_quoted(text):
    with pytest.raises(ValueError, match="connection string is not valid") as caught:
        TableStore.from_connection_string(text)
    assert "SECRET" not in str(caught.value)


def test_prefixes_keep_stores_apart(azurite):
    blue, green = (TableStore.from_connection_string(azurite, name) for name in ("blue", "green"))
    CALLS["put"](blue)
    assert CALLS["get"](blue)
    assert CALLS["get"](green) is None
