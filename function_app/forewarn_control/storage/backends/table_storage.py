"""The store on Azure Table Storage."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, Final, Self

import requests
from azure.core import MatchConditions
from azure.core.credentials import TokenCredential
from azure.core.exceptions import HttpResponseError
from azure.core.pipeline.transport import RequestsTransport
from azure.data.tables import TableClient, TableEntity, TableServiceClient, UpdateMode
from requests.adapters import HTTPAdapter

from forewarn_control.storage.model import (
    EVERYTHING,
    Conflict,
    Delete,
    Expect,
    Put,
    Row,
    Span,
    StoreError,
    Table,
    Write,
)

# A property holds 64 KiB of UTF-16.
PROPERTY_CHARS: Final = 32_000
CONNECT_TIMEOUT_S: Final = 3
READ_TIMEOUT_S: Final = 6
RETRIES: Final = 2
RETRY_BACKOFF_S: Final = 0.2
# More than the threads that serve requests. The SDK keeps 10, and would reconnect for the rest.
POOLED_CONNECTIONS: Final = 64

_PREFIX: Final = re.compile(r"[A-Za-z][A-Za-z0-9]{0,55}")
_NO_TABLE: Final = {"TableNotFound"}
# The service has two codes for most conditions, depending on the API version.
_NO_ROW: Final = {"ResourceNotFound", "EntityNotFound"}
_CONDITION_FAILED: Final = _NO_ROW | {
    "EntityAlreadyExists",
    "UpdateConditionNotSatisfied",
    "ConditionNotMet",
}


class TableStore:
    """Opening one makes no call. A table is created by the first write that finds it missing."""

    def __init__(self, service: TableServiceClient, prefix: str) -> None:
        if not _PREFIX.fullmatch(prefix):
            raise ValueError("A table prefix is a letter, then at most 55 letters and digits.")
        self._service = service
        self._clients = {table: service.get_table_client(prefix + table) for table in Table}

    @classmethod
    def from_connection_string(cls, text: str, prefix: str = "forewarn") -> Self:
        try:
            service = TableServiceClient.from_connection_string(text.strip(), **_options())
        except (ValueError, KeyError):
            raise ValueError(
                "The storage connection string is not valid. It needs AccountName and AccountKey, "
                "or TableEndpoint and SharedAccessSignature, as Name=value pairs joined by ';'."
            ) from None
        return cls(service, prefix)

    @classmethod
    def from_endpoint(cls, url: str, credential: TokenCredential, prefix: str = "forewarn") -> Self:
        return cls(TableServiceClient(url, credential=credential, **_options()), prefix)

    def close(self) -> None:
        self._service.close()

    def get(self, table: Table, partition: str, key: str) -> Row | None:
        with _translated(table), _ignoring(_NO_TABLE | _NO_ROW):
            return _row(self._clients[table].get_entity(partition, key))
        return None

    def query(self, table: Table, partitions: Span, keys: Span = EVERYTHING) -> Iterator[Row]:
        client = self._clients[table]
        terms = [*_comparisons("PartitionKey", partitions), *_comparisons("RowKey", keys)]
        text = " and ".join(f"{term} @p{index}" for index, (term, _) in enumerate(terms))
        values = {f"p{index}": value for index, (_, value) in enumerate(terms)}
        with _translated(table), _ignoring(_NO_TABLE):
            found = (
                client.query_entities(text, parameters=values) if text else client.list_entities()
            )
            for entity in found:
                yield _row(entity)

    def transact(self, table: Table, partition: str, writes: Sequence[Write]) -> dict[str, str]:
        client = self._clients[table]
        with _translated(table, conflicts=_CONDITION_FAILED):
            with _ignoring(_NO_TABLE):
                return _commit(client, partition, writes)
            with _ignoring({"TableAlreadyExists"}):
                client.create_table()
            return _commit(client, partition, writes)


def _options() -> dict[str, Any]:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=POOLED_CONNECTIONS))
    return {
        "transport": RequestsTransport(
            session=session, connection_timeout=CONNECT_TIMEOUT_S, read_timeout=READ_TIMEOUT_S
        ),
        "retry_total": RETRIES,
        "retry_backoff_factor": RETRY_BACKOFF_S,
    }


def _comparisons(column: str, span: Span) -> list[tuple[str, str]]:
    # The service keeps to one partition's index only when it is named with `eq`.
    if span.first is not None and span.first == span.last:
        return [(f"{column} eq", span.first)]
    ends = {f"{column} ge": span.first, f"{column} le": span.last}
    return [(term, value) for term, value in ends.items() if value is not None]


def _commit(client: TableClient, partition: str, writes: Sequence[Write]) -> dict[str, str]:
    # A lone delete goes in a batch too: outside one, the SDK hides that the row was missing.
    if len(writes) == 1 and isinstance(put := writes[0], Put):
        verb, entity, options = _operation(partition, put)
        return {put.key: getattr(client, f"{verb}_entity")(entity, **options)["etag"]}
    replies = client.submit_transaction([_operation(partition, write) for write in writes])
    return {
        write.key: reply["etag"]
        for write, reply in zip(writes, replies, strict=True)
        if isinstance(write, Put)
    }


def _operation(partition: str, write: Write) -> tuple[str, Mapping[str, Any], Mapping[str, Any]]:
    entity = {"PartitionKey": partition, "RowKey": write.key}
    if isinstance(write, Delete):
        return "delete", entity, _only_if(write.etag)
    for index, start in enumerate(range(0, len(write.data) or 1, PROPERTY_CHARS)):
        entity[f"Data{index}"] = write.data[start : start + PROPERTY_CHARS]
    if write.expect is Expect.ABSENT:
        return "create", entity, {}
    # A merge would keep the tail of longer data.
    replace = {"mode": UpdateMode.REPLACE}
    if write.expect is Expect.ANYTHING:
        return "upsert", entity, replace
    return "update", entity, replace | _only_if(write.expect)


def _only_if(etag: str) -> dict[str, Any]:
    return {"etag": etag, "match_condition": MatchConditions.IfNotModified}


def _row(entity: TableEntity) -> Row:
    parts = [entity["Data0"]]
    while (name := f"Data{len(parts)}") in entity:
        parts.append(entity[name])
    etag = str(entity.metadata["etag"])
    return Row(entity["PartitionKey"], entity["RowKey"], "".join(parts), etag)


def _code(error: HttpResponseError) -> str:
    if code := getattr(error, "error_code", None):
        return str(getattr(code, "value", code))
    # `create_entity` alone leaves its errors undecoded.
    try:
        return str(json.loads(error.response.text())["odata.error"]["code"])  # type: ignore[union-attr]
    except (AttributeError, ValueError, LookupError, TypeError):
        return ""


@contextmanager
def _ignoring(codes: set[str]) -> Iterator[None]:
    try:
        yield
    except HttpResponseError as error:
        if _code(error) not in codes:
            raise


@contextmanager
def _translated(table: Table, conflicts: set[str] | None = None) -> Iterator[None]:
    """The SDK's own messages can quote a signature or a signed URL, so none is passed on."""
    try:
        yield
    except HttpResponseError as error:
        if conflicts and _code(error) in conflicts:
            raise Conflict(f"a condition failed in the {table} table") from None
        raise StoreError(f"Table Storage failed on the {table} table: {_cause(error)}") from None
    except Exception as error:
        # Given a broken reply, the SDK raises whatever its parsers do.
        cause = type(error).__name__
        raise StoreError(f"Table Storage gave no answer for the {table} table: {cause}") from None


def _cause(error: HttpResponseError) -> str:
    if error.status_code is None:
        return type(error).__name__
    cause = f"{error.status_code} {_code(error)}".strip()
    if error.status_code == HTTPStatus.FORBIDDEN:
        return f"{cause}. Check the key, or the role Storage Table Data Contributor"
    return cause
