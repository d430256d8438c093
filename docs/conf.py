"""Sphinx's settings. `make docs` builds the manual into build/docs, and needs no network."""

import sys
from importlib.metadata import version as installed_version
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))

project = "mmdata"
release = installed_version("mmdata")

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "generated_pages",
    "repository_links",
]

myst_heading_anchors = 4
# Flags such as --html, and quoted answers, must stay as typed.
smartquotes = False

# In a docstring, a public name in backticks becomes a link.
default_role = "py:obj"
autodoc_member_order = "bysource"
autodoc_typehints = "signature"
python_use_unqualified_type_names = True
python_maximum_signature_line_length = 90
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "mmdata"
html_show_copyright = False
html_copy_source = False
html_theme_options = {"top_of_page_buttons": []}
