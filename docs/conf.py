"""Sphinx's settings for `make docs`. The source folder is the project's, so links work on GitHub too."""

from importlib.metadata import version as version_of

project = "jagsbridge"
release = version_of(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "datasets/README.md", "jagsbridge/**/README.md"]
myst_heading_anchors = 3
smartquotes = False

default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_static_path = ["static"]
html_css_files = ["wide.css"]
html_show_copyright = False
html_copy_source = False
copybutton_exclude = ".gp, .go"

SIDEBAR = {
    "Start": "docs/tutorial docs/from-r2jags",
    "Worked analyses": "docs/formulas docs/mixed-models docs/survival docs/network-meta-analysis "
    "docs/population docs/latent-states",
    "Tasks": "docs/data docs/models docs/convergence docs/checking docs/comparing docs/predicting "
    "docs/reporting docs/long-runs docs/command-line",
    "Look up": "docs/reference CHANGELOG datasets/README",
    "How it works": "docs/exactness docs/speed docs/architecture docs/saved-format",
    "Beside the code": "jagsbridge/data/README jagsbridge/optimize/README jagsbridge/plan/samplers/README "
    "jagsbridge/prediction/README jagsbridge/report/README",
}


def add_sidebar(_app, page, source):
    """Append the tables of contents to the README, in which GitHub would show them as code."""
    if page == root_doc:
        for caption, pages in SIDEBAR.items():
            lines = ["", "```{toctree}", ":hidden:", f":caption: {caption}", *pages.split(), "```", ""]
            source[0] += "\n".join(lines)


def setup(app):
    app.connect("source-read", add_sidebar)
