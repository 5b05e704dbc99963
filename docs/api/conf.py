"""The Sphinx configuration of the API reference, which `make docs` builds."""

project = "pcanet"
extensions = ["sphinx.ext.autodoc", "numpydoc"]
autodoc_default_options = {"members": True, "inherited-members": "BaseEstimator"}
# Methods inherited from scikit-learn refer to labels and terms of its own manual.
suppress_warnings = ["ref.ref", "ref.term"]
autodoc_typehints = "none"
default_role = "literal"
numpydoc_show_class_members = False

# Each public object needs a docstring (GL08) that lists its parameters (PR01, PR02) with their
# types and descriptions (PR04, PR07), and its result (RT01, YD01).
numpydoc_validation_checks = {"GL08", "PR01", "PR02", "PR04", "PR07", "RT01", "YD01"}
