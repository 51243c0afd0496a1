"""The docs' links lead somewhere, and the names in them are the code's."""

import re

import pytest
from manual import PAGES, ROOT, anchors, blocks, sources, without_code

OPTIONS = (ROOT / "docs/reference/options.md").read_text()

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def links(page):
    found = re.findall(r"\]\(([^)\s]+)\)", without_code(page.read_text()))
    return [link for link in found if not re.match(r"\w+:", link)]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target.read_text()))


@each_page
def test_links(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    pages = {page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert pages - set(links(ROOT / "README.md")) == set()


def test_no_block_escapes_the_tests_by_its_language():
    tested = {"c", "cpp", "json", "python", "sh"}
    not_run = {"cmake", "console", "ini", "meson", "text"}
    assert [block.name for block in blocks() if block.language not in tested | not_run] == []


def test_options_has_exactly_the_variables_that_are_read():
    code = sources("libpager", "python", "tools", "examples", "integrations", "tests")
    read = set(re.findall(r'"(PAGER_[A-Z_]+)"', code))
    constants = set(re.findall(r"#define (PAGER_\w+)", sources("include")))
    assert set(re.findall(r"`(PAGER_[A-Z_]+)", OPTIONS)) - constants == read - constants


def test_options_has_every_field_of_a_pager():
    body = re.search(r"struct pager_options \{(.*?)\}", sources("include"), re.DOTALL)[1]
    fields = set(re.findall(r"^  \w[\w* ]* (\w+);", body, re.MULTILINE))
    assert {field for field in fields if f"`{field}`" not in OPTIONS} == {"struct_size"}


def test_options_has_exactly_the_flags_of_the_tools(run):
    overview = run("--help").stdout
    commands = re.findall(r"^  (\w+) ", overview.partition("Subcommands:")[2], re.MULTILINE)
    helps = [run(command, "--help").stdout for command in commands]
    helps += [overview, run("--help", program="tools/pagerd/pagerd").stdout]
    flag = r"--[a-z][a-z-]*"
    assert set(re.findall(flag, OPTIONS)) == set(re.findall(flag, "".join(helps)))


def test_the_c_names_are_in_the_headers():
    declared = set(re.findall(r"\w+", sources("include")))
    prose = "".join(without_code(page.read_text()) for page in PAGES)
    assert set(re.findall(r"`(pager_\w+|PAGER_(?:ERROR|PIN|TENSOR)_\w+)[`(]", prose)) <= declared


def test_troubleshooting_quotes_real_messages():
    page = (ROOT / "docs/guides/troubleshooting.md").read_text()
    quotes = re.findall(r'"([^"`]+)"', re.sub(r"`[^`]*`", "", page))
    # A long message is several literals, one a line.
    code = re.sub(r'"\s*\n\s*f?"', "", sources("libpager", "python"))
    assert quotes
    assert [quote for quote in quotes if quote not in code] == []
