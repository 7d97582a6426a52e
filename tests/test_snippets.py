from pathlib import Path

import pytest

from milter import snippets

NAMES = sorted(path.name for path in Path(snippets.__file__).parent.glob("[!_]*"))


@pytest.mark.parametrize("name", NAMES)
def test_the_docs_show_the_snippet_verbatim_or_link_to_it(name):
    pages = (Path(__file__).parents[1] / "docs").glob("*.md")
    manual = "".join(page.read_text() for page in pages)
    assert f"\n{snippets.snippet(name)}```" in manual or f"](../milter/snippets/{name})" in manual


def test_a_change_is_not_changed_again():
    swapped = snippets.snippet("smtp.toml", {"10025": 10026, "10026": 10025})
    assert 'listen = "127.0.0.1:10026"\nrelay = "127.0.0.1:10025"' in swapped
