"""The fixtures. A test that takes a fabric gets one of its own, with hosts h1 to h4."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src/testing"))
pytest.register_assert_rewrite("harness", "pytest_weft")

from harness.sandbox import Sandbox, copy_build  # noqa: E402

pytest_plugins = ["pytest_weft"]

LINKS = ["ib", "roce"]
PATHS = {"shortcut": [], "engine": ["--no-shortcut"]}


@pytest.fixture(scope="session")
def build_copy():
    directory = Path(tempfile.mkdtemp(prefix="weft-build-"))
    copy_build(directory)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
def sandbox(build_copy):
    box = Sandbox(build_copy)
    yield box
    box.close()


@pytest.fixture(params=LINKS)
def link(request):
    """The value for --link."""
    return request.param


@pytest.fixture(params=PATHS)
def path(request):
    """The options that choose the shortcut or the engine."""
    return PATHS[request.param]


@pytest.fixture(params=["shared", "own"])
def net(request):
    """The value for --net."""
    return request.param


@pytest.fixture
def fabric(sandbox, link, path):
    """Each link layer on each path."""
    return sandbox.fabric("--link", link, *path)


@pytest.fixture
def each_link(sandbox, link):
    return sandbox.fabric("--link", link)


@pytest.fixture
def each_path(sandbox, path):
    """InfiniBand on each path."""
    return sandbox.fabric(*path)


@pytest.fixture
def ib(sandbox):
    return sandbox.fabric()


@pytest.fixture
def roce(sandbox):
    return sandbox.fabric("--link", "roce")


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not hasattr(config, "workerinput"):
        passed, failed, errors = (len(reporter.stats.get(outcome, []))
                                  for outcome in ["passed", "failed", "error"])
        reporter.write_line(f"{passed} passed, {failed + errors} failed")
