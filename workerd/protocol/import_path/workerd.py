"""Stands on the import path of an app's Python, and loads the real package in its own place."""

import os
import sys
from importlib.util import module_from_spec, spec_from_file_location

_package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_spec = spec_from_file_location("workerd", f"{_package}/__init__.py")
assert _spec and _spec.loader
sys.modules["workerd"] = module_from_spec(_spec)
_spec.loader.exec_module(sys.modules["workerd"])
