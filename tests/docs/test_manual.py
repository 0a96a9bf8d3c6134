"""What ``mkdocs build --strict`` does not check."""

import re
from pathlib import Path

import pytest

import nabu_rings
from nabu_rings.pipeline.table import METHODS

ROOT = Path(__file__).parents[2]


def text_of(name):
    return (ROOT / name).read_text("utf-8")


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_links_outside_the_manual_lead_somewhere(name):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", text_of(name))
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []


def test_every_method_has_its_limits_stated():
    assert [name for name in METHODS if f"| [`{name}`]" not in text_of("docs/methods.md")] == []


def test_the_citation_has_this_version():
    assert f"\nversion: {nabu_rings.__version__}\n" in text_of("CITATION.cff")
