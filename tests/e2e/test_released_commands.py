"""The commands that the manual of the last release shows, which users have copied into scripts.

They are as printed there. What was typed in a second terminal has a `&` here, and each line that
ends in `#+` has been added, to wait or to check. Do not bring these up to date: a change that
breaks one needs its upgrade step in CHANGELOG.md.
"""

import re
import subprocess

import pytest

from harness import ROOT, free_port
from harness.network import two_machines
from harness.subnet import opensm_sanitizer_options, topology_file

# The user's own programs, and stock ones moved from their default TCP port to a free one.
STAND_INS = {
    "server": 'exec rping -s -C 3 -p 7471',
    "wait-for-server": 'until weft status | grep -q "^$1 .*LISTEN"; do :; done',
    "client": '''[ $1 = --expect-failure ] && { ! rping -c -a $2 -C 3 -p 7471; exit; }
                 ./wait-for-server $1; rping -c -a $1 -V -v -C 3 -p 7471''',
    "test": ''': ${PEER:=h3} ${JOB:=ibv_rc_pingpong -e -c -g 0 -n 50}
               weft run --host $PEER -- $JOB >/dev/null &
               weft wait --timeout 1min listening $PEER:$PORT
               $JOB $PEER && wait $!''',
    "their-test": "exec ./test",
    "your-test": "exec ./test",
    "job": 'exec "$BUILD/tests/mpi/openmpi/collectives"',
    "weft-ssh": 'host=$1; shift\nexec weft run --host "$host" -- sh -c "$*"',
    "bin/wireshark": 'exec tshark -r "$@"',
    **{f"bin/{name}": f'exec /usr/bin/{name} -p $PORT "$@"'
       for name in ["ib_send_lat", "ib_write_bw", "ibv_rc_pingpong"]},
    "bin/iperf3": 'case $1 in -s) once=-1;; *) once="-n 1M";; esac\n'
                  'exec /usr/bin/iperf3 -p $PORT "$@" $once',
}
PASSED = "^50 iters in "

# Each script, and the patterns that what it prints must match, in order.
SCRIPTS = {
    "README: two terminals": ("""
        weft run -- ib_send_lat &
        await listening h1:$PORT #+
        weft run --host h2 -- ib_send_lat h1
        wait $! #+
        """, r"^ 2 +1000 "),
    "README: a test job": ("weft run --private --explain -- make check", PASSED),
    "README: perftest": ("""
        weft up #+
        weft run --host h2 -- ibv_devices
        weft run --host h1 -- ib_send_lat -F -s 8 -n 100000 &
        await listening h1:$PORT #+
        weft run --host h2 -- ib_send_lat -F -s 8 -n 100000 h1
        wait $! #+
        weft run --host h1 -- ib_write_bw -F -s 1048576 -n 1000 &
        await listening h1:$PORT #+
        weft run --host h2 -- ib_write_bw -F -s 1048576 -n 1000 h1
        wait $! #+
        """, r"weft0\s+0277650000000200", r"^ 8 +100000 ", r"^ 1048576 +1000 "),
    "README: faults": ("""
        weft up #+
        for host in h3 h4; do weft run --host $host -- write_is_no_heartbeat serve & done #+
        await listening h3:7471; await listening h4:7471 #+
        weft run --fault 'crash h3 after=2msgs' -- write_is_no_heartbeat h3
        weft run --fault 'crash h4 after=2msgs' -- write_is_no_heartbeat h4 fixed || echo $?
        weft run --host h2 -- ibv_rc_pingpong -e & #+
        await listening h2:$PORT #+
        ! weft run --explain --fault 'link-down s1:2 after=10msgs' -- ibv_rc_pingpong h2
        """, r"(h3 is alive\n){5}", "h4 is dead", "IBV_WC_RETRY_EXC_ERR.*where the link is down"),
    "capture": ("""
        weft run --private --capture run.pcap -- ./their-test
        wireshark run.pcap
        """, PASSED, "Send First"),
    "command-line": ("""
        weft run --private -- sh -c '
            ./server &
            weft run --host h2 -- ./client h1
            wait $!'
        """, "rdma-ping-2"),
    "command-line: the other commands": ("""
        weft up --hosts 16
        weft up --fabric lab --topology cluster.topo --sm none
        weft status
        weft status --json
        weft fault link-down s1:3 after=2s
        weft fault lossy h1 drop=2% reorder=1%
        weft fault crash h2
        weft fault resume h2
        weft events
        weft events --json
        weft events --follow >followed &
        until [ -s followed ]; do :; done #+
        weft topology >cluster.topo
        weft topology --dot | dot -Tsvg >cluster.svg
        weft down
        weft down --fabric lab
        wait $!; grep -c h16 cluster.topo cluster.svg #+
        """, r"^h16 +127\.1\.0\.16 +running", '"port_xmit_data"', "h2 is crashed", '"kind":"fault"',
                                         r"topo:[1-9]", r"svg:[1-9]"),
    "explain": ("weft run --explain --check -- ./your-test", PASSED),
    "faults": ("""
        weft up; export JOB='ib_write_bw -s 64 -n 200 -u 10' #+
        weft fault crash h2
        weft run --fault 'lossy h1 drop=2%' -- ./test
        export PEER=h2 JOB='ibv_rc_pingpong -e' #+
        ! weft run --private --fault 'power-off h2 after=1000msgs' -- ./test
        """, r"^ 64 +200 ", "retry counter exceeded"),
    "faults: a script of them": ("""
        echo 'await() { until weft status | grep -q "$1"; do sleep 0.1; done; }
              await "^crash h2 .* over"; weft status' >test #+
        weft run --fault 'partition h1 h2 after=1s' --fault 'clear after=2s' \
--fault 'crash h2 after=3s' -- ./test
        """, r"^h2 .* crashed", r"^partition h1 h2 after=1s +over", r"^clear after=2s +over +1"),
    "ordering": ("""
        weft run -- build/examples/last_byte
        ! weft run --private --ordering weak -- build/examples/last_byte
        """, "all 10 messages were whole", "seemed to be there, but held old data"),
    "programs: Open MPI": (r"""
        weft run --private -- mpirun --mca plm_rsh_agent ./weft-ssh -H h1:2,h2:2,h3:2,h4:2 \
            --mca pml ucx --mca osc ucx --mca pml_ucx_devices any \
            -x UCX_TLS=rc_verbs,ud_verbs,self \
            --bind-to none --mca mpi_yield_when_idle 1 ./job
        """, *["all values are right"] * 8),
    "programs: CI": ("""
        weft doctor
        weft run --private -- make check
        weft run --private --link roce -- make check
        weft run --private --link roce --hosts 8 -- make check
        """, "^ok ", *[PASSED] * 3),
    "programs: a test of a failure": ("""
        weft run --private -- sh -ec ' #+
        weft run --host h2 -- ./server &
        ./wait-for-server h2
        ./client h2
        weft fault power-off h2
        ./client --expect-failure h2
        ' #+
        """, "rdma-ping-2", "RDMA_CM_EVENT_(ADDR|ROUTE)_ERROR"),
    "rdma-cm": ("""
        weft run -- rping -s -V -C 3 &
        await listening h1:7174 #+
        weft run --host h2 -- rping -c -a h1 -V -C 3 -v
        wait $! #+
        """, "rdma-ping-2"),
    "sockets": ("""
        weft run --host h1 -- weft sockets -- iperf3 -s &
        await listening h1:$PORT #+
        weft run --host h2 -- weft sockets --require-rdma --report - -- iperf3 -c h1
        wait $! #+
        """, r'"rdma_sent": \d{7}.*"tcp_sent": 0'),
    "subnet": ("""
        export OSM_TMP_DIR=. OSM_CACHE_DIR=. #+
        weft up --hosts 64 --sm none
        weft run --host h2 -- opensm -f opensm.log &
        await active h1; await active h64 #+
        weft run -- ibnetdiscover
        weft fault link-down s1:19
        weft topology --dot | dot -Tsvg >fabric.svg
        grep '<title>.*h64' fabric.svg #+
        """, r'"h64 weft0" lid [1-9]', "<title>"),
    "watch": ("""
        weft up #+
        weft watch --timeout 300ms h2 >seen &
        await_line() { until tail -n 1 seen | grep "$1"; do sleep 0.01; done; } #+
        await_line 'is up'; weft fault crash h2; await_line 'is down' #+
        weft fault resume h2; await_line 'is up' #+
        """, "h2 is up", "h2 is down", "h2 is up"),
}


@pytest.fixture
def user(sandbox):
    """A directory with what the manual takes for granted."""
    (sandbox.directory / "bin").mkdir()
    (sandbox.directory / "build").symlink_to(sandbox.build)
    for name, script in STAND_INS.items():
        sandbox.write(name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    sandbox.write("Makefile", "check:\n\t./test\n")
    topology_file(sandbox, "cluster")
    sandbox.environment |= {"PORT": str(free_port()), "BUILD": str(sandbox.build),
                            "PATH": f"{sandbox.directory}/bin:{sandbox.environment['PATH']}"}
    return sandbox


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_script_still_works(user, name):
    script, *patterns = SCRIPTS[name]
    prelude = 'exec 2>&1; await() { weft wait --timeout 1min "$@"; }\n'
    result = user.run("bash", "-eo", "pipefail", "-c", prelude + script, timeout=240,
                      env=opensm_sanitizer_options(user) if "opensm" in script else {})
    rest = result.output
    for pattern in patterns:
        match = re.search(pattern, rest, re.M)
        assert match, f"{pattern!r} is missing from:\n{result}"
        rest = rest[match.end():]


def test_wire(sandbox):
    a, b = two_machines(sandbox)
    command = "weft run --wire eth0 -- ib_write_bw -R".split()
    server = a.start(*command)
    a.run("weft", "wait", "--timeout", "1min", "listening", "h1:18515")
    client = b.run(*command, "192.0.2.1", env={"WEFT_RUNTIME_DIR": sandbox.directory / "other"})
    assert re.search(r"^ 65536 +5000 ", client.output, re.M)
    server.finish()


@pytest.mark.parametrize("target", ["demo", "test", "lint", "bench", "plot", "soak", "install",
                                    "deb", "test-programs"])
def test_the_make_target_is_there(target):
    targets = subprocess.run(["make", "--question", "--print-data-base", "clean"], cwd=ROOT,
                             capture_output=True, text=True).stdout
    assert re.search(rf"^{target}: ", targets, re.M)


@pytest.mark.exhaustive
def test_the_demo(sandbox):
    demo = sandbox.write("demo", (ROOT / "scripts/demo").read_text())
    result = sandbox.run("weft", "run", "--private", "--", "bash", demo, timeout=240)
    for words in ["8                   100000", "h3 is alive", "h4 is dead", "RETRY_EXC_ERR",
                  "ucmatose on h2 crashed with SIGSEGV"]:
        assert words in result.output
