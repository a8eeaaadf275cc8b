from contextlib import ExitStack

import pytest

from tests.rigs.simulation import Scene


@pytest.fixture
def scene():
    """Makes a Scene. Afterwards it is mended, and must come to rest with every promise kept."""
    scenes = []
    with ExitStack() as stack:

        def make(size, policy="", **spec):
            scenes.append(stack.enter_context(Scene(size, policy, **spec)))
            return scenes[-1]

        yield make
        for each in scenes:
            for vm in each.vms:
                vm.failing_hooks.clear()
            for case in each.cloud.open_cases():
                if case.pending:
                    each.cloud.cancel(case)
            each.finish()
            assert each.checker.violation is None, "\n".join(each.timeline.lines()[-60:])
