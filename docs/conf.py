"""Sphinx settings. `nox -s docs` builds the site into build/site."""

project = "xops"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "xops"
autodoc_member_order = "alphabetical"
autodoc_typehints = "none"
myst_heading_anchors = 3
