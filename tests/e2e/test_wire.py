"""--wire between two machines that both run weft."""

import copy
import json
import re

import pytest

from harness import ROOT, SANITIZED, wait_until
from harness.cm import Shell
from harness.mpi import UCX_EXPORTS
from harness.network import Machine, run_across, two_machines
from harness.wire_programs import OUTCOMES, PROGRAMS, memory_operations, rping, rstream

CHECKS = PROGRAMS | OUTCOMES
ACK_TIMEOUT = 4.096e-6 * 2**16  # that of remote_peer, which allows two retries


def connect(sandbox, family="ipv4", mtu=1500, options=()):
    return [machine.bring_up(getattr(machine, family), *options)
            for machine in two_machines(sandbox, mtu)]


@pytest.fixture
def pair(sandbox):
    return connect(sandbox)


def dropped(machine):
    return {cause: n for cause, n in machine.fabric.status()["wire"]["dropped"].items() if n}


def start_session(a, b, *steps):
    """A server on `a`, and a client on `b` that has come to its first pause."""
    server = a.launch("remote_peer", "serve", a.address)
    server.wait_for("listening")
    client = b.launch("remote_peer", "connect", a.address, *steps)
    client.wait_for("paused")
    return server, client


@pytest.mark.parametrize("check", CHECKS)
def test_stock_programs_and_errors(sandbox, pair, check):
    a, b = pair
    CHECKS[check](a, b, a.address)
    assert dropped(a) == dropped(b) == {}


@pytest.mark.parametrize("check", ["rping", "udaddy", "ibv_uc_pingpong", "memory_operations"])
def test_ipv6_with_jumbo_frames(sandbox, check):
    a, b = connect(sandbox, "ipv6", 9000)
    if "pingpong" in check:  # it makes its own connection by TCP, on IPv4
        a.address = a.ipv4
    CHECKS[check](a, b, a.address)
    assert dropped(a) == dropped(b) == {}


def test_connectx_reaches_another_profile_by_gid_3(sandbox):
    a, b = two_machines(sandbox)
    a.bring_up(a.ipv4, "--profile", "connectx")
    b.bring_up(b.ipv4)
    table = a.launch("ibv_devinfo", "-v").finish().output
    assert re.search(rf"GID\[ *3\]:\s+::ffff:{a.ipv4}, RoCE v2", table)
    command = ["ibv_rc_pingpong", "-c", "-e", "-g", 3, "-n", 20]
    for server, client in [(a, b), (b, a)]:
        for side in run_across(server, client, command, [*command, server.address], 18515):
            assert "20 iters" in side.output and "invalid data" not in side.output
        for check in ["rping", "udaddy", "memory_operations", "access_error"]:
            CHECKS[check](server, client, server.address)
    assert dropped(a) == dropped(b) == {}


def test_two_fabrics_on_one_machine(sandbox):
    machine = Machine(sandbox, 1)
    a, b = (copy.copy(machine).bring_up(address) for address in ["127.0.0.2", "127.0.0.3"])
    memory_operations(a, b, a.address)


def receive_multicast(sender, receivers, group):
    command = ["stdbuf", "-oL", "mckey", "-m", group, "-C", 20]
    programs = [machine.launch(*command, "-b", machine.address) for machine in receivers]
    for program in programs:
        program.wait_for("joined dgid")
    sender.launch(*command, "-b", sender.address, "-s").finish()
    for program in programs:
        assert "data transfers complete" in program.finish().output


@pytest.mark.parametrize("family, group", [("ipv4", "239.1.2.3"), ("ipv6", "ff0e::123")])
def test_multicast_reaches_members_on_both_machines(sandbox, family, group):
    a, b = connect(sandbox, family)
    receive_multicast(a, [a, b], group)
    assert dropped(a) == dropped(b) == {}
    wait_until(lambda: group not in b.run("ss", "-Hanu").output + b.run("ip", "maddr").output,
               "the machine to leave the group")


def test_multicast_between_two_fabrics_on_one_machine(sandbox):
    machine = Machine(sandbox, 1)
    a, b = (copy.copy(machine).bring_up(address) for address in ["127.0.0.2", "127.0.0.3"])
    receive_multicast(a, [a, b], "239.1.2.3")


def test_xrc(sandbox, pair):
    a, b = pair
    command = ["ib_write_bw", "-c", "XRC", "-x", 1, "-F", "-n", 50]
    _, client = run_across(a, b, command, [*command, a.address], 18515)
    assert re.search(r"^ 65536 +50 ", client.output, re.M)


@pytest.mark.parametrize("mtu, expected", [(1119, 512), (1120, 1024), (4191, 2048), (9000, 4096)])
def test_an_interface_gives_its_address_and_mtu(sandbox, mtu, expected):
    a, _ = two_machines(sandbox, mtu)
    output = a.bring_up("eth0").launch("ibv_devinfo", "-v").finish().output
    assert f"::ffff:{a.ipv4}" in output and re.search(rf"active_mtu:\s+{expected} ", output)


def test_it_listens_only_with_wire_and_only_there(sandbox):
    a, _ = two_machines(sandbox)

    def sockets(*options):
        lines = a.run("weft", "run", "--private", *options, "--", "ss", "-Hantuw").output
        return [line.split()[4] for line in lines.splitlines()]

    assert sockets("--link", "roce") == []
    assert sockets("--wire", a.ipv4) == [f"{a.ipv4}:4791"] * 2  # one is for requests


@pytest.mark.parametrize("options, words", [
    (["--wire", "192.0.2.99"], "neither an address of this machine.*192.0.2.1 .eth0."),
    (["--wire", "0.0.0.0"], "neither an address of this machine"),
    (["--wire", "eth9"], "nor an interface that is up"),
    (["--wire", "eth0", "--link", "ib"], "--wire speaks RoCE"),
    (["--wire", "2001:db8::1"], "port 4791 is taken.*Soft-RoCE"),
])
def test_what_cannot_work_is_refused(sandbox, options, words):
    a, _ = two_machines(sandbox)
    a.bring_up(a.ipv6)
    refused = a.run("weft", "run", "--private", *options, "--", "true", status=125)
    assert re.search(words, refused.errors)


def test_the_data_is_right_with_two_percent_loss(sandbox, pair):
    a, b = pair
    wait = ["write", "read"] * 40
    server, client = start_session(a, b, "pause", *wait)
    for machine in pair:
        machine.filter("@th,64,8 != 0x64 numgen random mod 100 < 2 counter drop")
    client.send()
    assert client.finish().output.count("success") == len(wait)
    server.finish()
    rping(a, b, a.address, count=200)
    rstream(a, b, a.address)
    for machine in pair:
        assert re.search(r"counter packets [1-9]", machine.configure("nft list ruleset").output)


def test_a_stopped_target_still_serves(sandbox, pair):
    server, client = start_session(*pair, "pause", "write", "add", "read")
    server.stop()
    client.send()
    client.wait_for("read: success, first word 101,")
    server.resume()
    client.finish()
    assert "first word 101" in server.finish().output


def test_a_partition_ends_in_retry_exceeded_on_time(sandbox, pair):
    _, client = start_session(*pair, "write", "pause", "write", "pause")
    pair[0].filter("drop")
    client.send()
    elapsed = float(client.wait_for(r"write: transport retry counter exceeded, .* (\S+) s")[1])
    assert 3 * ACK_TIMEOUT <= elapsed < 4 * 3 * ACK_TIMEOUT


def test_a_killed_peer_disconnects_though_its_fabric_ends_with_it(sandbox):
    a, b = two_machines(sandbox)
    server = a.bring_up(a.ipv4).launch("remote_peer", "serve", a.ipv4)
    server.wait_for("listening")
    client = b.start("weft", "run", "--private", "--wire", "eth0", "--", "remote_peer", "connect",
                     a.ipv4, "pause")
    client.wait_for("paused")
    client.kill()
    assert "DISCONNECTED" in server.finish().output


def forge(machine, victim, **request):
    """Has tests/harness/forge.py send packets from that machine, which need not run weft."""
    return machine.start("/usr/bin/python3", "-c", (ROOT / "tests/harness/forge.py").read_text(),
                         json.dumps({"to": victim.ipv4, **request}))


def test_bad_packets_are_counted_by_cause_and_change_nothing(sandbox, pair):
    a, b = pair
    server, client = start_session(a, b, "pause", "add")
    offer = {k: int(v) for k, v in re.findall(r"(\w+)=(\d+)", server.wait_for("accepted.*")[0])}
    b.configure("ip addr add 192.0.2.3/24 dev eth0")
    forge(b, a, source="192.0.2.3", kind="malformed", **offer).finish()
    wait_until(lambda: dropped(a) == {"truncated": 3, "bad-header": 1, "bad-length": 2,
                                      "bad-icrc": 1}, "each packet to be counted")
    assert a.fabric.counters("h1")["wire_bad_icrc"] == 1
    assert "192.0.2.3" in a.fabric.wait_for_event(cause="bad-icrc")["text"]
    client.send()
    assert "add: success, first word 0," in client.finish().output
    assert "event:" not in server.finish().output


def resident_kib(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(re.search(r"RssAnon:\s+(\d+)", status.read())[1])


@pytest.mark.parametrize("kind", ["junk", "requests"])
def test_a_flood_takes_bounded_memory_and_starves_no_connection(sandbox, pair, kind):
    a, b = pair
    steps = ["write", "read"] * 50
    server, client = start_session(a, b, "write", "read", "pause", *steps)
    Shell(a.fabric, "h1").listen(port=7471)  # and never answers
    before = resident_kib(a.fabric.pid)
    b.configure("ip addr add 192.0.2.3/24 dev eth0")
    flood = forge(b, a, source="192.0.2.3", kind=kind, count=60000)
    flood.wait_for("flooding")
    client.send()
    assert client.finish().output.count("success") == 2 + len(steps)
    server.finish()
    flood.finish()
    assert resident_kib(a.fabric.pid) - before < 8192 or SANITIZED  # ASan keeps freed memory
    assert len(a.fabric.events()) < 500
    memory_operations(a, b, a.address)


def test_requests_that_fill_their_buffer_leave_room_for_other_packets(pair):
    a, b = pair
    b.configure("ip addr add 192.0.2.3/24 dev eth0")
    with a.fabric.daemon_stopped():
        forge(b, a, source="192.0.2.3", kind="requests", count=20000).finish()
        forge(b, a, source="192.0.2.3", kind="malformed", qpn=2, address=0, rkey=0).finish()
    wait_until(lambda: "bad-icrc" in dropped(a), "the last bad packet to be read")
    # The kernel tells of its drops with the next datagram that fits.
    wait_until(lambda: forge(b, a, source="192.0.2.3", kind="requests", count=1).finish()
               and "receive-overflow" in dropped(a), "the lost requests to be counted")


def test_keys_and_qp_numbers_differ_from_run_to_run(sandbox):
    offers = []
    for _ in range(3):
        server, _ = start_session(*connect(sandbox, options=["--seed", 1]), "pause")
        offers.append(server.wait_for(r"qpn=(\d+) rkey=(\d+)").groups())
    for values in zip(*offers):
        assert len(set(values)) == 3


def test_an_mpi_job(sandbox):
    """mpirun starts its daemon on the other machine through a stand-in for ssh."""
    a, b = two_machines(sandbox, 9000)
    agent = sandbox.write("agent", '#!/bin/sh\nshift\nprintf "%s\\n" "$*" >job\n'
                                   "exec tail --pid=$PPID -f /dev/null\n")
    agent.chmod(0o755)
    b.filter("counter")
    settings = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_osc": "ucx",
                "OMPI_MCA_btl": "self", "OMPI_MCA_pml_ucx_tls": "any",
                "OMPI_MCA_pml_ucx_devices": "any", "OMPI_MCA_mpi_yield_when_idle": 1}
    job = a.start("mpirun", "--allow-run-as-root", "--bind-to", "none", "-H", "machine1,machine2",
                  "--mca", "plm_rsh_agent", agent, *UCX_EXPORTS, "weft", "run", "--private",
                  "--wire", "eth0", "--", sandbox.build / "tests/mpi/openmpi/collectives",
                  env=settings)
    command = sandbox.directory / "job"
    job.wait_until(lambda: command.exists() and command.read_text().endswith("\n"), "its agent")
    b.start("sh", command)
    assert job.finish().output.count("all values are right") == 2
    assert int(re.search(r"bytes (\d+)", b.configure("nft list ruleset").output)[1]) > 200000


def test_the_watch_sees_a_partition(sandbox, pair):
    a, b = pair
    watcher = a.launch("weft", "watch", "--json", "--timeout", "1s", b.address)
    watcher.wait_for('"up"')
    b.filter("drop")
    watcher.wait_for('"down"')


def test_the_sockets_switch(sandbox, pair):
    a, b = pair
    command = ["weft", "sockets", "--require-rdma", "--", "qperf", "-lp", 19000]
    server = a.launch(*command)
    server.wait_until(lambda: a.listens(19000), "it to listen")
    client = b.launch(*command, a.address, "-t", 1, "tcp_bw").finish()
    assert re.search(r"bw += +[1-9]", client.output)
    assert 4 * a.fabric.counters("h1")["port_rcv_data"] > 1000000


def test_faults_and_capture(sandbox):
    a, b = two_machines(sandbox)
    a.bring_up(a.ipv4, "--capture", "a.pcap")
    b.bring_up(b.ipv4)
    steps = ["write", "read"] * 5
    _, client = start_session(a, b, "pause", *steps, "pause", "write", "pause")
    a.fabric.fault("lossy h1 drop=2% duplicate=2% reorder=2% corrupt=2%")
    client.send()
    client.wait_until(lambda: client.output.count("paused") == 2)
    assert client.output.count("success") == len(steps)
    assert a.fabric.status()["faults"][0]["fired"] > 0
    a.fabric.fault("link-down h1")
    client.send()
    client.wait_for("write: transport retry counter exceeded")
    assert dropped(a).keys() == {"port-down"}
    a.fabric.down()
    sources = sandbox.run("tshark", "-r", "a.pcap", "-c", 9, "-Tfields", "-e", "ip.src").output
    assert set(sources.split()) == {a.ipv4, b.ipv4}


def test_a_slow_interface_holds_back_a_sender_that_has_no_acks(sandbox, pair):
    a, b = pair
    b.configure("tc qdisc add dev eth0 root tbf rate 400mbit burst 100k limit 50m")
    command = ["ib_write_bw", "-c", "UC", "-x", 1, "-F", "-n", 400]
    run_across(a, b, command, [*command, a.address], 18515)
    assert dropped(b) == {}


def test_explain(sandbox, pair):
    a, b = pair
    server = a.launch("remote_peer", "serve", a.address, weft=["--explain"])
    server.wait_for("listening")
    client = b.launch("remote_peer", "connect", a.address, "bad-rkey", weft=["--explain"]).finish()
    assert "REM_ACCESS_ERR" in client.errors and a.address in client.errors
    assert "QP_ACCESS_ERR" in server.finish().errors and "rkey" in server.errors
