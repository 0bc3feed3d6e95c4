"""Verbs objects in programs that treat them, or themselves, unusually."""

import pytest

from harness import SANITIZED


def test_a_verb_fails_on_a_damaged_object_and_leaves_it_alive(ib):
    ib.run("h1", "verbs_damaged")
    assert any("ibv_dealloc_pd" in event["text"] and "`handle` or `context`" in event["text"]
               for event in ib.events())


@pytest.mark.parametrize("steps", ["open thread-exits", "thread-exits open thread-exits",
                                   "open undumpable", "open no-descriptors",
                                   "open thread-exits undumpable no-descriptors"])
def test_registration_and_paging_outlast_what_a_process_does_to_itself(each_path, steps):
    for kernel in ["native", "6.1", "5.3"]:
        program = each_path.run("h1", "verbs_process_life", kernel, *steps.split())
        assert program.output == "memory works\n"


def test_a_small_cq_takes_little_address_space(each_path):
    each_path.run("h1", "verbs_address_space")


@pytest.mark.skipif(bool(SANITIZED), reason="sanitizers make mlockall() do nothing")
@pytest.mark.parametrize("order", ["mlockall-then-open", "open-then-mlockall"])
def test_mlockall_locks_the_programs_memory_and_not_the_devices(ib, order):
    ib.run("h1", "verbs_address_space", order)
