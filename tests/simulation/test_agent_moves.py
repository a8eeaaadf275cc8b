from forewarn_agent.lifecycle import journal
from forewarn_protocol.sync import Drain
from forewarn_sim.virtual.runs import run_seed


def test_an_agent_whose_drain_is_done_before_it_began_makes_an_illegal_move(monkeypatch):
    real = journal.record

    def record(context, step, reason, message, event=None, *rest):
        if step == "drain_started":
            context.saved.events[event.key].drain = Drain.DONE
        real(context, step, reason, message, event, *rest)

    monkeypatch.setattr(journal, "record", record)

    violation = run_seed(0, small=True).violation

    assert "Illegal move" in violation.message
    assert "from waiting to drained" in violation.message
