"""The manual's examples load, and its links lead somewhere."""

import json
import os
import re
from pathlib import Path

import pytest

from forewarn_agent.config.loading import Config, load_config
from forewarn_contract.alerts import AlertKind
from forewarn_contract.policy.document import PolicyKeys, parse_policy
from forewarn_control.http.intake import parse_sync
from forewarn_control.services.sync import handle_sync
from forewarn_protocol.steps import Step
from tests import diagrams
from tests.rigs.plane.world import CALLER, World

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("agent/**/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def examples(language):
    return [
        pytest.param(text, id=f"{page.relative_to(ROOT)}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(page, language), 1)
    ]


@pytest.mark.parametrize("text", examples("toml"))
def test_each_config_and_policy_example_loads(text, tmp_path):
    if text.startswith("# policy.toml"):
        assert parse_policy(text).model_fields_set
    else:
        assert text.startswith("# agent.toml"), "start it with # policy.toml or # agent.toml"
        file = tmp_path / "agent.toml"
        file.touch(mode=0o600)
        # A Windows path is absolute only on Windows.
        file.write_text(text if os.name == "nt" else text.replace("'C:", "'/"))
        assert load_config(file) != Config(file=file)


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/guides/**/*.md")), ids=lambda p: p.name)
def test_a_guides_commands_are_all_in_blocks_that_a_test_runs(page):
    assert [text for text in blocks(page, "sh") if not text.startswith("#!")] == []


def test_a_test_follows_each_page_that_shows_output():
    tests = "".join(file.read_text() for file in ROOT.glob("tests/*/test_*.py"))
    shown = (page.relative_to(ROOT).as_posix() for page in PAGES if blocks(page, "console"))
    assert [name for name in shown if f'"{name}"' not in tests] == []


def test_the_protocols_example_is_admitted():
    (text,) = blocks(ROOT / "docs/internals/protocol.md", "json")
    world = World()
    answer = handle_sync(world.plane, CALLER, parse_sync(json.loads(text), world.now))
    assert (answer.decisions[0].admission, answer.acknowledged.seq) == (1, 1)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize(
    ("names", "page"),
    [
        (list(AlertKind), "runbooks/README.md"),
        ([step for name, step in vars(Step).items() if name.isupper()], "internals/protocol.md"),
        (list(PolicyKeys.model_fields), "reference/policy.md"),
    ],
    ids=["alerts", "steps", "policy keys"],
)
def test_the_manual_covers_all(names, page):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_diagrams_are_drawn_from_the_tables_of_moves():
    page = diagrams.PAGE.read_text()
    assert (page.count("```mermaid"), page) == (2, diagrams.redrawn())
