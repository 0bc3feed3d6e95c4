"""What the end-to-end tests are made of. The fixtures are in conftest.py."""

from harness.fabric import Fabric
from harness.process import Process, free_port, wait_until
from harness.sandbox import BUILD, ROOT, SANITIZED, Sandbox

__all__ = ["BUILD", "ROOT", "SANITIZED", "Fabric", "Process", "Sandbox", "free_port", "wait_until"]
