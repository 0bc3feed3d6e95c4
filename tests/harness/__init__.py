"""What weft's own tests need beyond the pytest plugin. The fixtures are in conftest.py."""

from pytest_weft import Process, free_port, wait_until

from harness.fabric import Fabric
from harness.sandbox import BUILD, ROOT, SANITIZED, Sandbox

__all__ = ["BUILD", "ROOT", "SANITIZED", "Fabric", "Process", "Sandbox", "free_port", "wait_until"]
