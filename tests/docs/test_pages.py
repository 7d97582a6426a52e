"""What the pages name exists: links, files, commands, options and config keys."""

import re
import shlex
from itertools import takewhile

import click
import pytest

from milter import __version__
from milter.cli import nbmilter
from milter.config import Sources
from tests.docs.manual import DOCS, PAGES, ROOT, blocks, commands, prose

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
COMMANDS = {name: nbmilter.get_command(None, name) for name in nbmilter.list_commands(None)}


def links(page):
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@every_page
def test_links_and_their_anchors_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= set(links(ROOT / "README.md"))


def test_the_pages_that_the_code_names_exist():
    sources = [ROOT / "config.example.toml", *(ROOT / "milter").rglob("*.py")]
    named = {name for source in sources for name in re.findall(r"docs/([\w-]+\.md)", source.read_text())}
    assert named
    assert named <= {page.name for page in PAGES}


def test_the_architecture_names_every_package_and_only_files_that_exist():
    named = set(re.findall(r"`([\w/]+(?:/|\.py))`", prose(DOCS / "architecture.md")))
    assert [
        name for name in named if not (ROOT / name).exists() and not (ROOT / "milter" / name).exists()
    ] == []
    packages = {f"{file.parent.name}/" for file in (ROOT / "milter").glob("*/__init__.py")}
    assert packages - named == {"snippets/"}


@every_page
def test_each_config_snippet_loads(page, tmp_path):
    for snippet in blocks(page.read_text(), "toml"):
        (config := tmp_path / "config.toml").write_text(snippet)
        Sources(config).load()


@every_page
def test_each_command_and_option_exists(page):
    quoted = re.findall(r"`([^`\n]+)`", prose(page))
    in_prose = [shlex.split(text) for text in quoted if re.match(r"nbmilter \w", text)]
    in_prose += [["nbmilter", *text.split()] for text in quoted if text.split()[0] in COMMANDS]
    for words in commands(page.read_text()) + in_prose:
        if words[0] != "nbmilter":
            continue
        arguments = list(takewhile(lambda word: word not in ("<", "|"), words[1:]))
        name, *rest = arguments[2:] if arguments[0] in ("--db", "--config") else arguments
        assert name in COMMANDS, words
        known = {
            option
            for parameter in COMMANDS[name].get_params(click.Context(COMMANDS[name]))
            for option in parameter.opts
        }
        assert {word for word in rest if word.startswith("--")} <= known, words


def test_the_list_of_commands_is_whole():
    table = prose(DOCS / "configuration.md").split("## Commands")[1].split("## JSON")[0]
    assert COMMANDS.keys() <= set(re.findall(r"`(\w+)`", table))


def test_the_changelog_starts_with_this_version():
    assert re.findall(r"(?m)^## (\S+)", prose(ROOT / "CHANGELOG.md"))[0] == __version__
