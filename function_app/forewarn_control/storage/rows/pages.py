"""The partition of pages that are open, waiting to be sent, or lately finished."""

from typing import Final

from forewarn_control.core.pages import Page
from forewarn_control.storage.codec import Codec, key_part
from forewarn_control.storage.model import Expect, Put, Span, Store, Table
from forewarn_control.storage.rows.groups import Stored

PAGES: Final = "pages"
_PREFIX: Final = "p|"
_CODEC: Final = Codec(Page)


def page_key(page: Page) -> str:
    return _PREFIX + key_part(page.id)


def put_page(page: Page, etag: str | None) -> Put:
    return Put(page_key(page), _CODEC.encode(page), etag or Expect.ABSENT)


def load_pages(store: Store) -> list[Stored[Page]]:
    """Oldest first."""
    rows = store.query(Table.LIVE, Span.only(PAGES), Span.prefix(_PREFIX))
    return [Stored(_CODEC.decode(row.data), row.etag) for row in rows]
