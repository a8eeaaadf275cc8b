import json
import stat

import pytest

from forewarn_agent.adapters import state_dir
from forewarn_agent.adapters.state_dir import CorruptState, Request, StateDir
from forewarn_agent.errors import Failure
from forewarn_agent.lifecycle import Saved
from tests.rigs.lifecycle import VM


def test_the_reserve_is_given_up_to_save_on_a_full_disk_and_taken_again(tmp_path):
    folder, saved = StateDir(tmp_path), Saved(vm=VM, boot_id="b", stage="out")
    folder.keep_reserve()
    assert (tmp_path / "reserve").exists()
    (tmp_path / "state.new").symlink_to("/dev/full")
    folder.save(saved)
    assert (folder.load(), (tmp_path / "reserve").exists()) == (saved, False)
    folder.keep_reserve()
    assert (tmp_path / "reserve").exists()


def test_state_which_may_quote_a_hooks_output_is_private(tmp_path):
    StateDir(tmp_path).save(Saved(vm=VM, boot_id="b"))
    assert stat.S_IMODE((tmp_path / "state.json").stat().st_mode) == 0o600


def test_requests_are_read_in_order_and_an_unreadable_one_hides_none(tmp_path):
    folder, requests = StateDir(tmp_path), [Request(kind="begin"), Request(kind="end")]
    for request in requests:
        folder.submit(request)
    (tmp_path / "requests/0.json").write_text("{")
    assert [request for _, request in folder.requests()] == [None, *requests]


def test_every_older_format_has_an_upgrade_step():
    assert set(state_dir.UPGRADES) == set(range(1, state_dir.STATE_FORMAT))


@pytest.fixture
def at_format_3(tmp_path, monkeypatch):
    """Loads a document as an agent would whose field `boot_id` was `boot`, and before that `b`."""
    steps = {
        1: lambda old: {**old, "boot": old["b"]},
        2: lambda old: {**old, "boot_id": old["boot"]},
    }
    monkeypatch.setattr(state_dir, "STATE_FORMAT", 3)
    monkeypatch.setattr(state_dir, "UPGRADES", steps)

    def load(**document):
        (tmp_path / "state.json").write_text(json.dumps({"vm": vars(VM), **document}))
        return StateDir(tmp_path).load()

    return load


@pytest.mark.parametrize(("version", "key"), [(1, "b"), (2, "boot"), (3, "boot_id")])
def test_state_is_upgraded_by_each_step_from_its_own_format_on(at_format_3, version, key):
    loaded = at_format_3(format=version, stage="out", **{key: "7"})
    assert loaded == Saved(format=3, vm=VM, boot_id="7", stage="out")


def test_state_that_a_step_cannot_read_is_kept_as_corrupt(at_format_3, tmp_path):
    with pytest.raises(CorruptState, match="format 1"):
        at_format_3(format=1)
    assert list(tmp_path.glob("state.corrupt-*"))


def test_a_newer_format_is_refused(at_format_3):
    with pytest.raises(Failure, match="format 4, from a newer agent"):
        at_format_3(format=4, boot_id="7")
