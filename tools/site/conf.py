"""Sphinx's settings for tools/docs. The source folder is the root of the checkout."""

import re
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
sys.path.insert(0, str(HERE))

project = "libpager"
release = re.findall(r"\bversion: '(.+?)'", (ROOT / "meson.build").read_text())[0]
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "autoapi.extension",
    "breathe",
    "checkout_pages",
    "complete_reference",
]

root_doc = "docs/index"
source_suffix = {".md": "markdown"}
include_patterns = ["*.md", "docs/**.md", "integrations/**.md"]
exclude_patterns = [".*", "build", "dist"]
myst_heading_anchors = 6
myst_enable_extensions = ["html_image", "strikethrough"]
highlight_language = "none"
smartquotes_action = "D"  # Dashes alone: the quotes of a value such as "auto" stay straight.

nitpicky = True
nitpick_ignore_regex = [
    # `This` in a docstring is a link if it names something, and is otherwise code.
    ("py:obj", ".*"),
    # Types in signatures, many of which are other libraries'.
    ("py:class|c:identifier|cpp:identifier", ".*"),
]

# The Python package is parsed, and never imported.
autoapi_dirs = [str(ROOT / "python/libpager")]
autoapi_generate_api_docs = False
autosummary_generate = False
suppress_warnings = ["autoapi.python_import_resolution"]  # Of private modules.
autodoc_use_legacy_class_based = True  # AutoAPI's directives are built on those classes.
autodoc_default_options = {"members": True, "undoc-members": True, "inherited-members": True}
autodoc_member_order = "bysource"
default_role = "py:obj"
python_use_unqualified_type_names = True
maximum_signature_line_length = 88

breathe_projects = {project: str(ROOT / "build/docs/xml")}
breathe_default_project = project
breathe_domain_by_extension = {"h": "c", "hpp": "cpp"}
breathe_default_members = ("members", "undoc-members")
breathe_show_include = False
breathe_show_enumvalue_initializer = True
breathe_show_define_initializer = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["static"]
html_css_files = ["wide.css"]
templates_path = ["templates"]
html_additional_pages = {"index": "redirect.html"}
