"""The ways into a peer's memory: an alias, its pid, and its mem_fd."""

import os

import pytest

LONG = int(os.environ.get("WEFT_TEST_SCALE", 1))


def test_each_way_gives_the_same_results(fabric):
    fabric.run("h1", "verbs_ways", "all" if fabric.shortcut else "neither")
    assert (fabric.counters("h1")["shortcut_messages"] > 1000) == fabric.shortcut


def test_the_mem_fd_serves_where_the_kernel_refuses_the_pid(ib):
    ib.run("h1", "without_tracing", "verbs_ways", "no-pid")


def test_the_mem_fd_serves_without_restartable_sequences(ib):
    ib.run("h1", "env", "GLIBC_TUNABLES=glibc.pthread.rseq=0", "without_tracing", "verbs_ways",
           "neither")
    assert ib.counters("h1")["shortcut_messages"] > 1000


@pytest.mark.parametrize("memory", ["private", "shared"])
def test_nothing_lands_after_a_revocation_and_atomics_agree(fabric, memory):
    rounds = (80 if fabric.shortcut else 10) * LONG
    seed = int.from_bytes(os.urandom(4), "little")
    fabric.run("h1", "verbs_revoke", seed, rounds, memory, timeout=60 * LONG)
    sent = fabric.counters("h2")
    assert sent["engine_messages"] > 0 and (sent["shortcut_messages"] > 0) == fabric.shortcut


@pytest.mark.parametrize("command", ["ib_write_lat", "ib_read_bw", "ib_atomic_bw", "ib_send_bw"])
def test_perftest_on_shared_memory(ib, command):
    mapped = ["sh", "-c", 'exec 7<>/dev/shm/$$.weft; rm /dev/shm/$$.weft; '
              'truncate -s 4M /dev/fd/7; exec "$@"', "sh"]
    ib.run_pair(*mapped, command, "--mmap=/dev/fd/7", "-F", "-n", 200)
    assert ib.counters("h2")["shortcut_messages"] >= 200
