"""Programs under sanitizers, debuggers and tracers."""

import pytest

from harness import ROOT, SANITIZED

pytestmark = pytest.mark.skipif(bool(SANITIZED), reason="they do not mix with a sanitized weft")

PINGPONG = ["ibv_rc_pingpong", "-c", "-n", "20"]
OVERFLOW = """
#include <infiniband/verbs.h>
#include <stdlib.h>
int main(void)
{
    struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
    return context ? ibv_query_gid(context, 1, 0, malloc(16)) + ((char *)malloc(8))[8] : 0;
}
"""


def run_under(fabric, *tool):
    """Runs both ends of a pingpong under the tool, and returns the client."""
    server, client = fabric.run_pair(*tool, *PINGPONG)
    for side in [server, client]:
        assert "20 iters" in side.output and "invalid data" not in side.output
    return client


def test_strace(each_path):
    assert "/proc/thread-self/mem" in run_under(each_path, "strace", "-f").errors


def test_valgrind(each_path):
    assert run_under(each_path, "valgrind", "-q", "--error-exitcode=9").errors == ""


def test_gdb_stops_at_a_verb_and_goes_on(each_path):
    script = ["set breakpoint pending on", "set debuginfod enabled off", "break ibv_modify_qp",
              "run", "backtrace", "delete", "continue"]
    client = run_under(each_path, "gdb", "-batch", *(f"-ex={line}" for line in script), "--args")
    assert "#0  ibv_modify_qp" in client.output and "exited normally" in client.output


@pytest.mark.parametrize("compiler, sanitizer", [("gcc", "address"), ("clang", "address"),
                                                 ("gcc", "thread")])
def test_a_sanitized_program_works(sandbox, ib, compiler, sanitizer):
    sandbox.write("soak.c", (ROOT / "tests/programs/soak.c").read_text())
    sandbox.run(compiler, f"-fsanitize={sanitizer}", "-D_GNU_SOURCE", "-o", "sanitized", "soak.c",
                "-lrdmacm", "-libverbs")
    server = ib.start("h1", "./sanitized")
    client = ib.start("h2", "./sanitized", "h1")
    client.wait_for(r"\.{40}")
    assert (server.status, server.errors, client.errors) == (None, "", "")


def test_addresssanitizer_still_finds_bugs(sandbox, ib):
    sandbox.write("overflow.c", OVERFLOW)
    sandbox.run("gcc", "-fsanitize=address", "-o", "overflow", "overflow.c", "-libverbs")
    assert "heap-buffer-overflow" in ib.run("h1", "./overflow", status=1).errors


@pytest.mark.parametrize("flags", [[], ["-e"]], ids=["polling", "events"])
def test_stock_programs_end_when_the_daemon_is_killed(each_path, flags):
    watcher = each_path.start("h3", "stdbuf", "-oL", "ibv_asyncwatch")
    watcher.wait_for("async event FD")
    pair = each_path.start_pair("ibv_rc_pingpong", "-n", 10**9, *flags)
    pair[1].wait_until(lambda: each_path.counters("h2")["port_xmit_packets"] > 100, "traffic")
    each_path.kill_daemon()
    watcher.wait_for("IBV_EVENT_DEVICE_FATAL")
    for side in pair:
        errors = side.finish(1).errors
        assert "Flushed" in errors or (flags and "Failed to get cq_event" in errors)
