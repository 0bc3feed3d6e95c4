"""A pytest plugin that gives each test a weft fabric. The manual's page is test-tools.md.

To use it, put `pytest_plugins = ["pytest_weft"]` in conftest.py. That may import the package
first, of which pytest would warn but for this word: PYTEST_DONT_REWRITE.
"""

from pytest_weft.fabric import Fabric
from pytest_weft.process import Process, free_port, wait_until
from pytest_weft.sandbox import Sandbox

pytest_plugins = ["pytest_weft.plugin"]

__all__ = ["Fabric", "Process", "Sandbox", "free_port", "wait_until"]
