import ast
from dataclasses import fields
from pathlib import Path

import pytest

from forewarn_agent import lifecycle
from forewarn_agent.lifecycle.stages import MOVES, Stage
from forewarn_agent.lifecycle.state import Tracked
from tests.rigs.lifecycle import Story, event, started


def path(vm):
    return " ".join(move.after.value for move in vm.moves)


def test_every_stage_has_a_way_in_and_a_way_out():
    assert set(Stage) == {stage for stage in MOVES if MOVES[stage]} == set().union(*MOVES.values())


def test_a_reboot_passes_each_stage_once_across_its_boot():
    vm, reboot = Story(), event()
    vm.drain_for(reboot)
    vm.approve(reboot)
    vm.poll(started(reboot))
    vm.boot(started(reboot))
    vm.poll()
    vm.finish("recover")
    assert path(vm) == "draining drained approved started recovering finished"


def test_moves_made_in_one_step_are_each_reported():
    vm, reboot = Story(hooks=()), event()
    vm.poll(reboot)
    vm.admit(reboot)
    vm.decide(reboot)
    assert path(vm) == "draining drained interrupted waiting"


def test_a_vm_that_outlives_its_terminate_awaits_removal_until_it_boots():
    vm, terminate = Story(), event("Terminate")
    vm.drain_for(terminate)
    vm.approve(terminate)
    vm.poll()
    vm.boot()
    assert path(vm) == "draining drained approved awaiting_removal recovering"


@pytest.mark.parametrize("flag", [each.name for each in fields(Tracked) if each.type is bool])
def test_one_module_writes_each_flag_of_an_event(flag):
    writers = {
        file.name
        for file in Path(lifecycle.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr == flag
    }
    assert len(writers) <= 1
