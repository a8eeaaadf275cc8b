import stat

from forewarn_agent.adapters.state_dir import Request, StateDir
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
