"""--ordering weak exposes programs that trust the order of bytes, and no others."""

import re

import pytest

from harness.cm import run_cm_pair

WEAK = ["--ordering", "weak"]


@pytest.mark.parametrize("variant", [[], ["flag"], ["fixed"]], ids=["last-byte", "flag", "fixed"])
def test_the_example_passes_by_default(fabric, variant):
    assert "all 10 messages were whole" in fabric.run("h1", "last_byte", *variant).output


def run_seeds(sandbox, count, *variant):
    script = f"""for seed in $(seq {count}); do
        weft run --private --hosts 1 --ordering weak --seed $seed -- last_byte "$@"; done"""
    output = sandbox.run("sh", "-c", script, "sh", *variant, status=None).output
    assert output.count("data_in_order says 0") == count
    return output


def test_polling_on_the_last_byte_fails_for_every_seed(sandbox):
    assert run_seeds(sandbox, 100).count("held old data") == 100


def test_a_flag_passes_its_data_in_a_relaxed_region(sandbox):
    assert run_seeds(sandbox, 20, "flag").count("held old data") == 20


def test_waiting_for_a_completion_passes_for_every_seed(sandbox):
    assert run_seeds(sandbox, 100, "fixed").count("all 10 messages were whole") == 100


def test_programs_that_rely_on_completions_pass(sandbox, link):
    fabric = sandbox.fabric("--link", link, *WEAK)
    options = ["-V", "-v", "-C", 20, "-S", 60000]
    _, client = run_cm_pair(fabric, ["rping", "-s", *options],
                            ["rping", "-c", "-a", "h1", *options])
    assert "ping data: rdma-ping-19: " in client.output

    options = ["-T", "v", "-T", "b", "-S", 300000, "-C", 5, "-I", 2]
    _, client = run_cm_pair(fabric, ["rstream", *options], ["rstream", "-s", "h1", *options])
    assert re.search(r"^custom ", client.output, re.M) and "failed" not in client.output

    _, client = run_cm_pair(fabric, ["remote_peer", "serve", "h1"],
                            ["remote_peer", "connect", "h1", "write", "add", "read"])
    assert "add: success, first word 1," in client.output
    assert "read: success, first word 101," in client.output


def test_a_write_completion_means_that_the_bytes_are_there(sandbox):
    """The client disconnects as soon as it has its completion, and the server then looks."""
    fabric = sandbox.fabric(*WEAK)
    for _ in range(10):
        server, _ = run_cm_pair(fabric, ["remote_peer", "serve", "h1"],
                                ["remote_peer", "connect", "h1", "write"])
        assert "DISCONNECTED, first word 1\n" in server.output
