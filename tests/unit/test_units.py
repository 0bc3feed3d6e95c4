"""Runs each cmocka program of this directory."""

import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT


@pytest.mark.parametrize("name", sorted(p.stem for p in Path(__file__).parent.glob("test_*.c")))
def test_unit(name):
    result = subprocess.run([BUILD / "tests/unit" / name], cwd=ROOT, stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT, text=True, errors="replace")
    assert result.returncode == 0, result.stdout
