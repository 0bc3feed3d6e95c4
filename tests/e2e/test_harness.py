"""A hang fails its own test, and the run goes on."""

import os
import subprocess
import sys

from harness import ROOT

HANGING_TESTS = """
import os, signal, time, pytest

@pytest.fixture
def hung(ib):
    os.kill(ib.pid, signal.SIGSTOP)
    yield
    os.kill(ib.pid, signal.SIGCONT)

@pytest.mark.timeout(0.1, func_only=True)
def test_hang(sandbox, hung):
    time.sleep(1000)

def test_next():
    pass
"""


def test_a_test_that_hangs_beside_a_hung_daemon_fails_alone(tmp_path):
    (tmp_path / "test_hanging.py").write_text(HANGING_TESTS)
    result = subprocess.run([sys.executable, "-m", "pytest", "-p", "conftest"], cwd=tmp_path,
                            env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
                            capture_output=True, text=True)
    assert "Timeout" in result.stdout and "the daemon of f1 does not answer" in result.stdout
    assert result.stdout.endswith("1 passed, 1 failed\n"), result.stdout
