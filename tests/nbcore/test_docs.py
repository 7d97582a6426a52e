import doctest
from importlib import import_module
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "nbcore.md"


def test_the_manuals_examples_give_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = PAGE.read_text(encoding="utf-8").replace("```", "")
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, PAGE.name, None, 0))
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("module", ["multinomial", "bernoulli", "categorical", "gaussian", "text"])
def test_the_docstrings_examples_give_what_they_show(module):
    result = doctest.testmod(import_module(f"nbcore.{module}"))
    assert result.attempted
    assert not result.failed
