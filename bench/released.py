"""The last release, for the rows that have it as their peer."""

import tempfile
from functools import cache
from pathlib import Path

from framework import BUILD, run

RELEASE = "71469fb"
SOURCE = Path(__file__).parent.parent
BUILD_TIMEOUT = 1800


@cache
def released_weft() -> str:
    """Its `weft`, for fabric(). The first call builds it from the git history."""
    tree = BUILD / f"released-{RELEASE}"
    if not (tree / "done").exists():
        tree.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile() as archive:
            run(["git", "-C", SOURCE, "archive", "--output", archive.name, RELEASE])
            run(["tar", "-xf", archive.name, "-C", tree])
        run(["cmake", "-S", tree, "-B", tree / "build", "-G", "Ninja"])
        run(["ninja", "-C", tree / "build"], BUILD_TIMEOUT)
        (tree / "done").touch()
    return str(tree / "build/bin/weft")
