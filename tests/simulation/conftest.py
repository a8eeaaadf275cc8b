from contextlib import ExitStack

import pytest

from tests.rigs.simulation import Scene

pytest.register_assert_rewrite("tests.simulation.stories")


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
                vm.workload.set_sick(False)
            for case in each.cloud.open_cases():
                if case.pending:
                    each.cloud.cancel(case)
            each.finish()
            assert each.checker.violation is None, "\n".join(each.timeline.lines()[-60:])


@pytest.fixture
def tell():
    """Tells a story. Returns the checker's violation, or else the story's own failure, if any."""

    def run(story):
        scenes, failure = [], None
        with ExitStack() as stack:

            def make(*arguments, **spec):
                scenes.append(stack.enter_context(Scene(*arguments, **spec)))
                return scenes[-1]

            try:
                story(make)
            except AssertionError as error:
                failure = error
            except IndexError:
                # A violation stops the clock, so that what the story looks for may be missing.
                if scenes[0].checker.violation is None:
                    raise
            return scenes[0].checker.violation or failure

    return run
