"""Pages link to the repository's folders and README, which the built manual lacks. Those become plain text.

MyST already offers the repository's other files as downloads. A link that leads nowhere stays a warning.
"""

from pathlib import Path

from docutils import nodes
from sphinx import addnodes


def unlink(app, doctree):
    page = Path(app.env.doc2path(app.env.docname))
    for link in list(doctree.findall(addnodes.pending_xref)):
        if link["reftype"] == "myst" and _is_outside_the_manual(link, page, Path(app.srcdir)):
            link.replace_self(nodes.inline("", "", *link.children))


def _is_outside_the_manual(link, page, manual):
    if link.get("refdomain") == "doc":
        target = manual / f"{link['reftarget']}.md"
    else:
        target = page.parent / link["reftarget"].partition("#")[0]
    return target.exists() and not target.resolve().is_relative_to(manual.resolve())


def setup(app):
    app.connect("doctree-read", unlink)
    return {"parallel_read_safe": True}
