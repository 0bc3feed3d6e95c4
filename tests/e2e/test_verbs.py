"""The verbs, by the programs of tests/programs and by stock ones."""

import os
import re
import subprocess

import pytest

from harness import BUILD

LONG = int(os.environ.get("WEFT_TEST_SCALE", 1))  # more seeds and rounds

# What only formats, converts or reads sysfs, and so needs no device.
LEFT_TO_LIBIBVERBS = r"""ibv_\w+_str | ibv_copy_\w+ | ibv_rate_to_\w+ | \w+_to_ibv_rate |
    ibv_get_sysfs_path | ibv_read_sysfs_file | ibv_do(nt)?fork_range | ibv_register_driver"""


@pytest.mark.parametrize("group", ["rc_errors", "queues", "unreliable", "memory", "processes",
                                   "waits", "barrier", "xrc"])
def test_verbs(fabric, group):
    fabric.run("h1", f"verbs_{group}")
    assert (fabric.counters("h1")["shortcut_messages"] > 0) == fabric.shortcut


def test_a_send_that_has_completed_has_landed(fabric):
    fabric.run("h1", "verbs_landing")
    counters = fabric.counters("h1")
    assert (counters["deferrals_opened"] > 0) == fabric.shortcut
    assert (counters["consumers_overtaken"] > 0) == fabric.shortcut


def test_the_lock_of_a_cq(ib):
    ib.run("h1", "verbs_cq_lock")
    assert ib.counters("h2")["cq_locks_taken"] == 1


def test_a_ud_qp_keeps_to_the_shortcut_with_any_number_of_destinations(ib):
    sent = int(re.search(r"^sent (\d+)", ib.run("h1", "verbs_destinations").output, re.M)[1])
    counters = ib.counters("h1")
    assert counters["shortcut_messages"] + counters["engine_messages"] == sent
    assert counters["engine_messages"] < sent / 100


def test_every_limit_is_true(ib):
    ib.run("h1", "verbs_limits", timeout=300)


@pytest.mark.parametrize("link, profile, tests", [
    ("ib", "connectx", "any_link_*"), ("roce", "connectx", "any_link_*"),
    ("roce", "connectx", "roce_*"), ("ib", "strict", "limit_*")])
def test_what_the_library_remembers_stays_true(sandbox, link, profile, tests):
    fabric = sandbox.fabric("--link", link, "--profile", profile)
    assert "[       OK ]" in fabric.run("h1", "verbs_remembered", fabric.pid, tests).output


def test_the_engine_carries_the_longest_message(sandbox):
    sandbox.fabric("--no-shortcut").run("h1", "verbs_limits", "the_longest_message")


@pytest.mark.parametrize("sleep", ["block", "poll"])
def test_a_dead_daemon_is_a_fatal_device_error(fabric, sleep):
    program = fabric.start("h1", "verbs_orphan", sleep)
    program.wait_for("^ready")
    fabric.kill_daemon()
    program.finish()


@pytest.mark.parametrize("seed", range(8 * LONG))
def test_both_paths_do_the_same(sandbox, seed):
    link = ["--link", "roce" if seed % 2 else "ib"]
    fabrics = [sandbox.fabric(*link), sandbox.fabric(*link, "--no-shortcut")]
    shortcut, engine = (f.run("h1", "verbs_random", seed, 1000).output for f in fabrics)
    assert shortcut.split("\n") == engine.split("\n")
    assert all(word in engine for word in ["success", "RNR", "Flushed", "read", "memory"])
    assert fabrics[0].counters("h1")["shortcut_messages"] > 1000
    assert fabrics[0].counters("h2")["deferrals_opened"] > 0


@pytest.mark.parametrize("queue", ["srq", "rq"])
def test_senders_may_stop_or_die_at_any_moment(fabric, queue):
    torture(fabric, queue)


@pytest.mark.parametrize("queue", ["cqs", "xrc"])
def test_so_they_may_with_several_cqs_or_srqs(each_path, queue):
    torture(each_path, queue)


def torture(fabric, queue):
    rounds = (200 if fabric.shortcut else 30) * LONG
    seed = int.from_bytes(os.urandom(4), "little")
    # The program itself fails if any one step hangs.
    fabric.run("h1", "verbs_torture", seed, rounds, queue, timeout=240 * LONG)
    sent = fabric.counters("h2")
    assert sent["engine_messages"] > 0 and (sent["shortcut_messages"] > 0) == fabric.shortcut
    assert not fabric.events(kind="completion")


def test_a_program_that_scribbles_on_its_queues_harms_only_itself(each_path):
    each_path.run("h1", "verbs_scribble", 20 * LONG, timeout=60 * LONG)
    each_path.run_pair("ibv_rc_pingpong", "-c", "-n", 100)


def test_packets_with_a_bad_icrc_end_in_a_timeout_that_the_responder_never_sees(each_path):
    each_path.fault("lossy h1 corrupt=100%")
    server, client = each_path.start_pair("ibv_rc_pingpong")
    assert "transport retry counter exceeded" in client.finish(1).errors
    assert [qp["state"] for qp in each_path.host("h1")["processes"][0]["qps"]] == ["RTS"]
    assert each_path.counters("h1")["port_rcv_errors"] >= 8
    assert server.status is None and not each_path.events(kind="async")


@pytest.mark.parametrize("kind", ["uc", "ud", "srq", "xsrq"])
def test_pingpong(fabric, kind):
    gid = ["-g", 1] if fabric.roce else []
    check = [] if kind == "xsrq" else ["-c"]
    for side in fabric.run_pair(f"ibv_{kind}_pingpong", "-n", 100, *gid, *check):
        assert re.search(r"^100 iters in|^success", side.output, re.M), side
        assert "invalid data" not in side.output
    assert fabric.counters("h2")["port_xmit_packets"] >= 100
    if fabric.shortcut:
        assert fabric.counters("h2")["shortcut_messages"] >= 100


@pytest.mark.parametrize("command", [
    "ib_send_lat -c UC", "ib_send_bw -c UC", "ib_write_bw -c UC",
    "ib_send_lat -c UD", "ib_send_bw -c UD -s 1024",
    "ib_send_lat -c XRC", "ib_send_bw -c XRC", "ib_write_bw -c XRC", "ib_read_bw -c XRC",
    "ib_atomic_bw -c XRC", "ib_send_lat --use-srq", "ib_send_bw --use-srq -q 4",
    "ib_send_bw --odp", "ib_write_bw --odp", "ib_read_lat --odp",
])
def test_perftest(fabric, command):
    server, client = fabric.run_pair(*command.split(), "-F", "-n", 50)
    size, count = re.search(r"^ (\d+) +(\d+) ", client.output, re.M).groups()
    moved = sum(4 * fabric.counters(host)["port_xmit_data"] for host in ["h1", "h2"])
    assert int(count) >= 50 and moved >= 50 * int(size)
    if fabric.shortcut and "--odp" not in command:
        assert fabric.counters("h2")["shortcut_messages"] > 0


def test_a_program_that_keeps_its_queue_full_comes_back_to_the_shortcut(ib, sandbox):
    """Even while the daemon has to share its CPU."""
    cpu = min(os.sched_getaffinity(0))
    os.sched_setaffinity(ib.pid, [cpu])
    for _ in range(2):
        sandbox.start("taskset", "-c", cpu, "sh", "-c", "while :; do :; done")
    ib.fault("lossy h1 duplicate=1%")
    server, client = ib.start_pair("ib_write_bw", "-F", "-s", 1 << 20, "-D", 600)
    client.wait_until(lambda: ib.counters("h2")["engine_messages"] > 10)
    ib.fault("clear")
    client.wait_until(lambda: ib.counters("h2")["shortcut_messages"] > 10)


def exports(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return {match[1] for match in re.finditer(r" T (\w+)(@@IBVERBS_1\.\d+)?$", listing, re.M)}


def test_every_public_verb_of_the_installed_libibverbs_is_ours():
    stock = subprocess.check_output(["gcc", "-print-file-name=libibverbs.so"], text=True).strip()
    verbs = {name for name in exports(stock) if not re.fullmatch(LEFT_TO_LIBIBVERBS, name, re.X)}
    assert "ibv_reg_mr_iova2" in verbs
    assert verbs - exports(BUILD / "lib/weft/libweft-preload.so") == set()
