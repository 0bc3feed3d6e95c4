"""The manual's examples, for the tests that run them as written."""

import re

from harness.sandbox import ROOT


def sections(page, level):
    """The text below each heading of that level, by its title."""
    text = (ROOT / "docs" / page).read_text()
    return dict(re.findall(rf"^#{{{level}}} (.*?)\n(.*?)(?=^#{{1,{level}}} |\Z)", text,
                           re.M | re.S))


def blocks_in(text):
    """The language and the text of each block of code."""
    return re.findall(r"^```(\w+)\n(.*?)^```$", text, re.M | re.S)


def code_blocks(page):
    return blocks_in((ROOT / "docs" / page).read_text())


def missing_lines(lines, output):
    """Those that the output does not have. In a line, "..." stands for any text."""
    return [line for line in lines
            if not re.search("^" + re.escape(line).replace(r"\.\.\.", ".*") + "$", output, re.M)]
