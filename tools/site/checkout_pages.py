"""A Sphinx extension for Markdown that is written to be read in a checkout or on a git host.

It makes the navigation from the folders, and a page for each source file or folder that is linked.
"""

import html
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from docutils import nodes
from pygments.lexers import find_lexer_class_for_filename
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging

logger = logging.getLogger(__name__)

tracked: set[PurePosixPath] = set()
"""The checkout's files and folders, without those that git ignores."""
linked: set[PurePosixPath] = set()


def list_files(app: Sphinx) -> None:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=app.srcdir, text=True).split("\0"):
        if Path(app.srcdir, name).is_file():
            tracked.update([PurePosixPath(name), *PurePosixPath(name).parents[:-1]])


def navigation(app: Sphinx, front_page: str) -> str:
    """A section for each folder of docs/. The order is that of the front page's links."""
    links = re.findall(r"\]\(([^)#]+)\.md", front_page)
    order = [app.env.relfn2path(link, app.config.root_doc)[0] for link in links]
    pages = app.env.found_docs - {app.config.root_doc}
    sections: dict[str, list[str]] = {"": []}
    for page in sorted(pages, key=lambda page: ([*order, page].index(page), page)):
        top, *folders = page.split("/")[:-1] or [""]
        sections.setdefault(" ".join(folders) if top == "docs" else "project", []).append(page)
    sections["project"] = sections.pop("project")
    return "".join(
        "\n\n~~~{toctree}\n:hidden:\n"
        + (f":caption: {caption.capitalize()}\n" if caption else "")
        + "".join(f"\n/{page}" for page in section)
        + "\n~~~\n"
        for caption, section in sections.items()
        if section
    )


def prepare(app: Sphinx, page: str, source: list[str]) -> None:
    # Directives stand in comments, which a git host hides.
    source[0] = re.sub(r"^<!-- site\n(.*?)^-->$", r"\n\1", source[0], flags=re.DOTALL | re.M)
    if page == app.config.root_doc:
        source[0] += navigation(app, source[0])


def refuse_unchecked_links(app: Sphinx, page: str, source: list[str]) -> None:
    """MyST drops the anchor of a link to a source file, and does not look into HTML."""
    in_a_source = r"\]\((?![\w+]+:)[^)#\s]+(?<!\.md)#[^)]*\)"
    in_html = r"""<(?:a|source)\b[^>]*\b(?:href|srcset)=(?!["']?\w+:)[^>]*>"""
    for link in re.findall(f"{in_a_source}|{in_html}", source[0]):
        logger.warning("cannot check %s: link to a page or a whole file", link, location=page)


def link_to_sources(app: Sphinx, tree: nodes.document) -> None:
    """A link that this leaves alone, and that leads to no page, is MyST's to report."""
    page = app.env.docname
    for link in [*tree.findall(addnodes.download_reference), *tree.findall(addnodes.pending_xref)]:
        if link["reftype"] != "myst" or link["refdomain"] == "doc" or link.get("reflocalid"):
            continue
        path = PurePosixPath(app.env.relfn2path(link["reftarget"], page)[0])
        is_file = isinstance(link, addnodes.download_reference)
        if is_file and path not in tracked:
            logger.warning("%s is not a file of the checkout", path, location=link)
        elif path in tracked and path.suffix not in (".md", ".png", ".svg"):
            linked.add(path)
            uri = app.builder.get_relative_uri(page, page_of(path))
            link.replace_self(nodes.reference("", "", *link.children, refuri=uri, internal=True))


def page_of(path: PurePosixPath) -> str:
    return f"source/{path}"


def source_pages(app: Any) -> Iterator[tuple[str, dict[str, str], str]]:
    for path in sorted(linked):
        if Path(app.srcdir, path).is_dir():
            names = sorted(one.name for one in tracked if one.parent == path)
            body = app.builder.highlighter.highlight_block("\n".join(names), "none")
        else:
            text = Path(app.srcdir, path).read_text(errors="replace")
            lexer = find_lexer_class_for_filename(path.name + "pp" * (path.suffix == ".h"))
            language = lexer.aliases[0] if lexer else "none"
            body = app.builder.highlighter.highlight_block(text, language, force=True)
        title = html.escape(str(path))
        yield page_of(path), {"title": title, "body": f"<h1>{title}</h1>{body}"}, "page.html"


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", list_files)
    app.connect("source-read", refuse_unchecked_links)
    app.connect("source-read", prepare)
    app.connect("doctree-read", link_to_sources, priority=100)  # Before downloads are collected.
    app.connect("html-collect-pages", source_pages)
