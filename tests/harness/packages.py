"""The versions of stock programs, for those that are run differently from one to the next."""

import re
import subprocess
from functools import cache


@cache
def version(package):
    """The first two numbers of a Debian package's upstream version, such as (1, 18)."""
    text = subprocess.check_output(["dpkg-query", "--show", "--showformat",
                                    "${source:Upstream-Version}", package], text=True)
    return tuple(map(int, re.findall(r"\d+", text)[:2]))
