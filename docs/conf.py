"""Sphinx settings for `make docs`.

The source directory is the repository's root, so that a relative link is the same on the site as
in the repository.
"""

from pathlib import Path

import softcount

project = "softcount"
copyright = "the softcount authors"
release = softcount.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["*.md", "*/README.md", "docs/**"]
exclude_patterns = [".*", "build", "src", "tests", "docs/templates"]
templates_path = [str(Path(__file__).parent / "templates")]
html_theme = "furo"
smartquotes = False  # Quoted values and --options can then be copied.
html_show_sourcelink = html_copy_source = False

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "literal"
autodoc_typehints = "none"  # The docstrings give the types, with shapes.
autosummary_context = {"public_names": softcount.__all__}
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = napoleon_use_rtype = False

_INTERNAL_METHODS = {
    "encode_inputs",
    "encode_matched_inputs",
    "encode_read_inputs",
    "fitted_",
    "from_derivation",
    "from_state",
    "get_column_levels",
    "get_entry_names",
    "input_spec",
    "make_information_model",
    "make_residuals",
    "prepare_refit",
    "read_inputs",
    "read_source_inputs",
    "smooth_estimated_zeros",
    "to_public_params",
    "to_state",
    "with_params",
}
"""Other packages of softcount call these, but they are not part of the API."""


def should_skip_member(app, what, name, member, is_skipped, options):
    """Omit internal methods, and those inherited from other libraries."""
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    is_inherited = not (getattr(function, "__module__", None) or "").startswith("softcount")
    return is_skipped or is_inherited or name in _INTERNAL_METHODS


def setup(app):
    app.connect("autodoc-skip-member", should_skip_member)
