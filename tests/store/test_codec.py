"""Rows of an older format open through upgrades, and rows of a newer one are refused."""

from dataclasses import dataclass

import pytest

from forewarn_control.storage.codec import Codec
from forewarn_control.storage.model import StoreError


@dataclass
class Wait:
    seconds: int


CODEC = Codec(
    Wait, [lambda old: {"minutes": old["hours"] * 60}, lambda old: {"seconds": old["minutes"] * 60}]
)


@pytest.mark.parametrize(
    "stored",
    [
        '{"format":1,"value":{"hours":2}}',
        '{"format":2,"value":{"minutes":120}}',
        '{"value": {"seconds": 7200}, "format": 3}',
    ],
)
def test_each_format_opens_and_is_written_as_the_newest(stored):
    assert CODEC.encode(CODEC.decode(stored)) == '{"format":3,"value":{"seconds":7200}}'


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ('{"format":4,"value":{"seconds":1}}', "format 4"),
        ('{"format":1,"value":{"days":1}}', "damaged"),
        ("{", "damaged"),
    ],
)
def test_any_other_row_is_refused_with_the_cause(stored, cause):
    with pytest.raises(StoreError, match=cause):
        CODEC.decode(stored)
