"""Spin checks every interleaving of each model, and must find a fault in each mutation of it.

A mutation is a name that the model tests with #ifdef or #ifndef.
"""

import re
import subprocess
from pathlib import Path

import pytest

MODELS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.pml"))}
MUTATIONS = [(name, mutation) for name, path in MODELS.items()
             for mutation in sorted(set(re.findall(r"^#ifn?def (\w+)", path.read_text(), re.M)))]


def verify(directory, model, *mutations):
    defines = [f"-D{name}" for name in mutations]
    subprocess.run(["spin", *defines, "-a", MODELS[model]], cwd=directory, check=True)
    subprocess.run(["cc", "-w", "-O0" if mutations else "-O1", "-DSAFETY", "-o", "pan", "pan.c"],
                   cwd=directory, check=True)
    return subprocess.check_output(["./pan", "-w22"], cwd=directory, text=True)


@pytest.mark.parametrize("model", MODELS)
def test_the_model_holds(tmp_path, model):
    report = verify(tmp_path, model)
    assert "errors: 0" in report, report
    assert "too small" not in report and "not completed" not in report, report


@pytest.mark.parametrize("model, mutation", MUTATIONS)
def test_the_mutation_fails(tmp_path, model, mutation):
    report = verify(tmp_path, model, mutation)
    assert re.search(r"^pan:1: assertion violated (?!- invalid array)", report, re.M), report
