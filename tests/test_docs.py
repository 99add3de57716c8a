"""The README and the manual."""

import re

import pytest
from support.site import REPOSITORY

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            assert anchor in anchors(target)


@pytest.mark.parametrize(("index", "folder"), [("README.md", "guides"), ("docs/reference/README.md", "reference")])
def test_every_page_is_listed(index, folder):
    listed = prose(REPOSITORY / index)
    pages = {page.name for page in REPOSITORY.glob(f"docs/{folder}/*.md")} - {"README.md"}
    assert pages
    assert [name for name in pages if f"{name})" not in listed] == []


def test_the_guides_stay_short():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in REPOSITORY.glob("docs/guides/*.md")) < 5000
