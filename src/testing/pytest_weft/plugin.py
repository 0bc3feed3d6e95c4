"""The fixtures, options and hooks that pytest finds."""

from __future__ import annotations

import shlex
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import pytest

from pytest_weft.fabric import Fabric
from pytest_weft.sandbox import Sandbox, open_sandboxes


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--weft-options", default="", metavar="OPTIONS",
                     help="options of `weft up` for every `fabric`: --weft-options='--link roce'")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "weft(*options): options of `weft up` for this `fabric`")


@pytest.fixture
def weft_sandbox() -> Iterator[Sandbox]:
    """Starts fabrics and commands, and ends them with the test."""
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def fabric(weft_sandbox: Sandbox, request: pytest.FixtureRequest) -> Fabric:
    """A fabric of the test's own, shaped by --weft-options and the test's `weft` marks."""
    options = _by_name(shlex.split(request.config.getoption("--weft-options")))
    # The mark that is nearest to the test comes last, and so wins.
    for mark in reversed(list(request.node.iter_markers("weft"))):
        if mark.kwargs:
            raise TypeError('the weft mark takes the words of a command line: weft("--hosts", 8)')
        options.update(_by_name(mark.args))
    return weft_sandbox.fabric(*(word for words in options.values() for word in words))


def _by_name(words: Iterable[object]) -> dict[str, list[str]]:
    """The words of each option. weft refuses an option that is given twice."""
    options: dict[str, list[str]] = {}
    name = ""
    for word in map(str, words):
        if word.startswith("--"):
            name = word.partition("=")[0]
        options.setdefault(name, []).append(word)
    return options


def _add_reports() -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed and report.when != "teardown":
        report.sections += [("processes and events", box.report()) for box in open_sandboxes]


# Not a decorator, since pluggy has no types before 1.1 and would take the function's away.
pytest_runtest_makereport = pytest.hookimpl(hookwrapper=True)(_add_reports)
