"""Schemathesis makes requests from our own OpenAPI document, valid and not."""

import subprocess
import sys
from pathlib import Path

import pytest

from forewarn_control.storage.rows.groups import groups_matching
from tests.rigs.http.api import Served
from tests.rigs.plane.world import World

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)


@pytest.mark.system
@pytest.mark.timeout(600)
def test_no_generated_request_gets_a_server_error_or_an_undocumented_answer(tmp_path):
    world = World()
    a, b, _ = world.scale_set(3)
    a.drain(world.event("Reboot", a))
    b.report(world.maintenance(b))
    with Served(world.plane) as api:
        run = subprocess.run(
            [
                *(Path(sys.executable).with_name("schemathesis"), "run"),
                f"{api.url}/api/openapi.json",
                *("--checks", ",".join(CHECKS), "--phases", "coverage,fuzzing"),
                *("--max-examples", "20", "--generation-deterministic"),
                *("--suppress-health-check", "all", "--no-color"),
            ],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    assert run.returncode == 0, run.stdout[-6000:]
    # Generated syncs got past validation and added a VM, to a group of its own or to this one.
    assert sum(len(each.members) for each in groups_matching(world.store, "*")) > 3
    assert world.sweep().failures == 0
