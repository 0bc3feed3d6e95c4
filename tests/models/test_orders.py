"""Checks the orderings in orders/ against C11, x86 and the code. README.md gives their form."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from compiled_atomics import SOURCE, Code
from weak_memory import Step, c11_allows, weaker_orders, x86_allows

HERE = Path(__file__).parent
# What base/barriers.h leaves of a step on x86.
ON_X86 = {"store_before_rmw.word": "release", "fence_after_rmw()": "relaxed"}


@dataclass
class Ordering:
    threads: list = field(default_factory=list)
    calls: list = field(default_factory=list)  # for each thread, as "file:function"


def parse_step(kind, order, *rest):
    rest = list(rest)
    location = None if kind == "fence" else rest.pop(0)
    reads = int(rest.pop(0)) if kind in ("load", "rmw") else None
    writes = int(rest.pop(0)) if kind in ("store", "rmw") else None
    return Step(kind, order, location, reads, writes, *rest)


def parse(text):
    """Returns the orderings by name, and the files that they use."""
    orderings, files = {}, set(re.findall(r"[\w/]+\.c\b", text := re.sub("#.*", "", text)))
    for word, *rest in filter(None, map(str.split, text.splitlines())):
        if word == "never":
            assert rest[0] not in orderings
            ordering = orderings[rest[0]] = Ordering()
        elif word == "thread":
            ordering.threads.append([])
            ordering.calls.append(rest[1:])
        elif word == "in":
            ordering.calls[-1] += rest
        elif word != "through":
            ordering.threads[-1].append(parse_step(word, *rest))
    return orderings, sorted(files)


ORDERINGS, FILES = parse("".join(path.read_text() for path in sorted(HERE.glob("orders/*.txt"))))


def with_orders(threads, order_of):
    return [[replace(step, order=order_of(step)) for step in thread] for thread in threads]


@pytest.fixture(scope="session")
def code():
    return Code(FILES)


def missing_steps(code, ordering):
    for thread, calls in zip(ordering.threads, ordering.calls):
        steps = [step for step in thread if step.site]
        for call in calls:
            steps = code.steps_left(*call.split(":"), steps)
        yield from steps[:1]


@pytest.mark.parametrize("name", ORDERINGS)
def test_the_orders_are_enough(name):
    threads = ORDERINGS[name].threads
    assert not c11_allows(threads)
    assert not x86_allows(with_orders(threads, lambda step: ON_X86.get(step.site, step.order)))


@pytest.mark.parametrize("name", ORDERINGS)
def test_each_order_is_needed(name):
    threads = ORDERINGS[name].threads
    mutations = [(step, order) for thread in threads for step in thread
                 for order in weaker_orders(step)]
    assert mutations
    for weak, order in mutations:
        assert c11_allows(with_orders(threads, lambda s: order if s is weak else s.order)), weak


@pytest.mark.xdist_group("compiled_atomics")
@pytest.mark.parametrize("name", ORDERINGS)
def test_the_code_has_the_steps(code, name):
    assert list(missing_steps(code, ORDERINGS[name])) == []


@pytest.mark.xdist_group("compiled_atomics")
@pytest.mark.parametrize("steps", [
    "store seq_cst head 1 cq_publish",
    "store release tail 1 cq_publish",
    "store release copier 1 cq_publish\n store release head 1 cq_publish",
    "fence seq_cst full_fence()",
], ids=["stronger", "elsewhere", "swapped", "absent"])
def test_a_step_that_the_code_lacks_is_noticed(code, steps):
    orderings, _ = parse(f"never x\n thread t preload/datapath/poll.c:cq_publish\n {steps}")
    assert list(missing_steps(code, orderings["x"]))


@pytest.mark.xdist_group("compiled_atomics")
def test_the_fence_after_a_read_modify_write_is_a_full_one(code):
    fence = parse_step("fence", "seq_cst", "full_fence")
    assert code.steps_left("preload/datapath/by_pid.c", "fence_after_rmw", [fence]) == []


def test_the_manual_lists_every_ordering():
    page = (SOURCE.parent / "docs/internals/memory-order.md").read_text()
    listed = re.findall(r"^\|.*\| ([^|]*) \|$", page, re.M)
    assert set(re.findall(r"`(\w+-[\w-]+)`", " ".join(listed))) == set(ORDERINGS)


# The field's standard examples: their threads, in which ? is an order, and for some such orders
# whether C11 and x86 allow the execution.
KNOWN = {
    "message passing": (
        "store relaxed x 1; store ? y 1 | load ? y 1; load relaxed x 0",
        {"relaxed acquire": (True, False), "release relaxed": (True, False),
         "release acquire": (False, False)}),
    "message passing by fences": (
        "store relaxed x 1; fence ?; store relaxed y 1 | load relaxed y 1; fence ?;"
        "load relaxed x 0",
        {"release acquire": (False, False), "acquire release": (True, False)}),
    "release sequence": (
        "store relaxed x 1; store release y 1 | rmw ? y 1 2 | load acquire y 2; load relaxed x 0",
        {"relaxed": (False, False)}),
    "store buffering": (
        "store ? x 1; load ? y 0 | store seq_cst y 1; load seq_cst x 0",
        {"seq_cst seq_cst": (False, False), "release seq_cst": (True, True),
         "seq_cst acquire": (True, False)}),
    "store buffering with fences": (
        "store relaxed x 1; fence ?; load relaxed y 0 | store relaxed y 1; fence seq_cst;"
        "load relaxed x 0",
        {"seq_cst": (False, False), "acq_rel": (True, True)}),
    "a lock as a fence": (
        "store relaxed x 1; rmw ? lock 0 1; load seq_cst y 0 | store seq_cst y 1; load seq_cst x 0",
        {"seq_cst": (True, False)}),
    "load buffering": (
        "load ? x 1; store ? y 1 | load relaxed y 1; fence acq_rel; store relaxed x 1",
        {"relaxed relaxed": (True, False), "acquire release": (False, False)}),
    "independent reads of independent writes": (
        "store seq_cst x 1 | store seq_cst y 1 | load ? x 1; load seq_cst y 0 | load seq_cst y 1;"
        "load seq_cst x 0",
        {"acquire": (True, False), "seq_cst": (False, False)}),
    "coherence": ("store ? x 1; store relaxed x 2 | load relaxed x 2; load relaxed x 1",
                  {"relaxed": (False, False)}),
    "atomicity": ("rmw ? x 0 1 | rmw relaxed x 0 2", {"relaxed": (False, False)}),
    "one after the other": ("store ? x 1; load seq_cst y 0 | store seq_cst y 1; load seq_cst x 1",
                            {"seq_cst": (True, True)}),
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_checker_gives_the_known_answers(name):
    text, answers = KNOWN[name]
    for orders, answer in answers.items():
        threads = [[parse_step(*step.split()) for step in thread.split(";")]
                   for thread in text.replace("?", "{}").format(*orders.split()).split("|")]
        assert (c11_allows(threads), x86_allows(threads)) == answer, orders
