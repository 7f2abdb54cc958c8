"""What the manual points at exists: pages, headings, commands and their options."""

import contextlib
import functools
import io
import re

import pytest

from rangesvc.cli import main
from tests.docs.pages import FENCED, PAGES, ROOT, page_name

COMMANDS = [
    "profile",
    "run",
    "doctor",
    "summary",
    "annotate",
    "report",
    "diff",
    "advise",
    "top",
    "where",
    "dump",
    "watch",
    "causal run",
    "causal show",
]
OPTION = re.compile(r"(?<![\w=-])--?[a-z][\w-]*")
CALL = re.compile(rf"\brangesvc ({'|'.join(COMMANDS)})\b(.*?)(?: -- |`|&&|$)", re.MULTILINE)
# Options of other programs, which the prose names without their command.
FOREIGN = {
    "--capture-range-end",
    "--check",
    "--cuda-graph-trace",
    "--hip-runtime-trace",
    "--hip-trace",
    "--selected-regions",
}
REFERENCE = ROOT / "docs" / "reference" / "commands.md"

each_page = pytest.mark.parametrize("page", PAGES, ids=page_name)


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@functools.cache
def options_of(command):
    with contextlib.redirect_stdout(io.StringIO()) as usage, pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    declarations = re.findall(r"^  (-.*?)(?:  |$)", usage.getvalue(), re.MULTILINE)
    return set(OPTION.findall(" ".join(declarations)))


@each_page
def test_links_lead_to_files_and_headings(page):
    for target, anchor in links(page):
        assert target.exists()
        if anchor:
            assert anchor in anchors(target), target


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert set(others) <= {target for target, _ in links(readme)}


@each_page
def test_commands_are_shown_with_options_that_they_have(page):
    for command, arguments in CALL.findall(page.read_text()):
        assert set(OPTION.findall(arguments)) <= options_of(command), command


@each_page
def test_options_named_alone_belong_to_some_command(page):
    known = FOREIGN.union(*map(options_of, ["", *COMMANDS]))
    assert set(re.findall(r"`(--[a-z][\w-]*)", prose(page))) <= known


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_names_every_long_option(command):
    long_options = {option for option in options_of(command) if option.startswith("--")} - {"--help"}
    assert long_options
    assert long_options <= set(OPTION.findall(REFERENCE.read_text()))
