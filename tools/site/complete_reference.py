"""A Sphinx extension that warns of a public name that the reference lacks or does not describe.

It also keeps private modules out of the signatures.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging

logger = logging.getLogger(__name__)

MODULES = ("libpager", "libpager.torch")


def python_names(app: Any) -> Iterator[str]:
    objects = app.env.autoapi_all_objects
    for name in (f"{module}.{name}" for module in MODULES for name in objects[module].all):
        yield name
        for member in objects[name].children if name in objects else ():
            if not member.short_name.startswith("_") and not name.endswith("Error"):
                yield f"{name}.{member.short_name}"


def c_names(app: Sphinx) -> Iterator[str]:
    """Those outside a struct or a class, since Breathe shows all that is inside."""
    index = ElementTree.parse(Path(app.config.breathe_projects["libpager"], "index.xml"))
    for compound in index.iter("compound"):
        name = compound.findtext("name", "")
        if compound.get("kind") in ("struct", "class"):
            yield name
        elif compound.get("kind") == "file":
            members = (one for one in compound.iter("member") if one.get("kind") != "enumvalue")
            yield from (member.findtext("name", "") for member in members)


def check_names(app: Sphinx, env: Any) -> None:
    shown = {
        name for domain in ("py", "c", "cpp") for name, *_ in env.domains[domain].get_objects()
    }
    for name in sorted({*python_names(app), *c_names(app)} - shown):
        logger.warning("%s is public, and is missing from the reference", name)


def check_descriptions(app: Sphinx, tree: nodes.document) -> None:
    for entry in tree.findall(addnodes.desc):
        signature, content = entry[0], entry[-1]
        name = signature.get("fullname") or " ".join(signature.astext().split())
        texts = [one.astext() for one in content if isinstance(one, nodes.paragraph)]
        if not any(text.strip() and not text.startswith("Bases: ") for text in texts):
            logger.warning("%s has no description", name, location=app.env.docname)
        if entry["domain"] != "py":
            continue
        fields = [one for one in content if isinstance(one, nodes.field_list)]
        if fields and entry["objtype"] in ("attribute", "property"):
            message = "%s has a colon in its first line, before which Sphinx sees a type"
            logger.warning(message, name, location=app.env.docname)
        told = {x.astext().lstrip("*") for f in fields for x in f.findall(addnodes.literal_strong)}
        is_record = any(x["objtype"] == "attribute" for x in content.findall(addnodes.desc))
        for parameter in () if is_record else signature.findall(addnodes.desc_parameter):
            for word in re.findall(r"^\**(\w+)", parameter.astext()):
                if word not in told:
                    logger.warning("%s does not describe %s", name, word, location=app.env.docname)


def public_signature(*event: Any) -> tuple[str | None, ...]:
    """Calls a type by the name that users import, and not by its private module's."""
    private = r"(?<=libpager)\._\w+|collections\.abc\."
    return tuple(text and re.sub(private, "", text) for text in event[-2:])


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-signature", public_signature)
    app.connect("doctree-read", check_descriptions)
    app.connect("env-check-consistency", check_names)
