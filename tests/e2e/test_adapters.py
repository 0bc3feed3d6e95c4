"""Hosts with several adapters: --adapters, --rails, and what programs and commands see of them."""

import json
import random
import re

import pytest

from harness import free_port
from harness.cm import Shell, establish
from harness.sockets import PYTHON, Switch
from harness.subnet import OpenSM

CHUNK = 64 << 10  # of two_rails
UDP = 0x111  # RDMA_PS_UDP
ADDRESSES = {"shared": "127.{second}.0.{host}", "own": "198.18.{third}.{host}"}


def address_of(net, host, port):
    return ADDRESSES[net].format(second=1 + port, third=32 * port, host=host)


def sent_by_port(fabric, host):
    return [4 * port["counters"]["port_xmit_data"] for port in fabric.host(host)["ports"]]


def test_verbs_between_the_devices_of_one_process(sandbox, link, path):
    fabric = sandbox.fabric("--adapters", 2, "--link", link, *path)
    run = fabric.run("h1", "verbs_adapters", weft=["--explain"])
    assert "not a key on h1/weft1: check that it came from that device" in run.errors
    for port in fabric.host("h1")["ports"]:
        assert port["counters"]["port_xmit_data"] > 10_000


def test_any_two_devices_of_two_hosts_carry_data(sandbox, link, path):
    fabric = sandbox.fabric("--adapters", 3, "--link", link, *path)
    port = free_port()
    command = ["ibv_rc_pingpong", "-g", int(fabric.roce), "-c", "-e", "-n", 10**9, "-p", port]
    server = fabric.start("h1", *command, "-d", "weft1").wait_listening(port)
    client = fabric.start("h2", *command, "-d", "weft2", "h1")
    client.wait_until(lambda: sent_by_port(fabric, "h2")[2] > 100_000)
    [qp] = fabric.host("h1")["processes"][0]["qps"]
    assert (qp["device"], qp["peer_host"], qp["peer_device"]) == ("weft1", "h2", "weft2")
    assert bool(qp["shortcut_messages"]) == fabric.shortcut
    assert re.search(r"^h1/weft1 .* RTS +h2/weft2 ", fabric.weft("status").output, re.M)
    assert max(sent_by_port(fabric, "h2")[:2]) < 10_000
    assert "invalid data" not in server.output + client.output


def test_rails_do_not_meet(sandbox, link):
    fabric = sandbox.fabric("--rails", 2, "--link", link)
    assert [port["peer"] for port in fabric.host("h3")["ports"]] == ["s1:3", "s2:3"]
    port = free_port()
    command = ["ibv_rc_pingpong", "-g", int(fabric.roce), "-e", "-p", port]
    fabric.start("h1", *command, "-d", "weft0").wait_listening(port)
    client = fabric.run("h2", *command, "-d", "weft1", "h1", status=1, weft=["--explain"])
    assert "retry counter exceeded" in client.errors and "on h2/weft1" in client.errors


def test_each_device_has_its_own_files(sandbox):
    fabric = sandbox.fabric("--adapters", 2, "--profile", "connectx")
    host = fabric.host("h2")
    listed = re.findall(r"(mlx5_\d)\s+(\w{16})", fabric.run("h2", "ibv_devices").output)
    assert listed == [(device["name"], device["guid"][2:]) for device in host["devices"]]
    assert [name for name, _ in listed] == ["mlx5_0", "mlx5_1"] and listed[0][1] != listed[1][1]
    assert fabric.run("h2", "ls", "/dev/infiniband").output.split() == [
        "issm0", "issm1", "rdma_cm", "umad0", "umad1", "uverbs0", "uverbs1"]
    script = """cat /sys/class/infiniband_mad/issm1/ibdev /sys/class/infiniband_verbs/uverbs1/ibdev
        cd /sys/class/infiniband && readlink -f mlx5_[01]/device | uniq | wc -l
        for d in *; do ls /sys/devices/system/node/node$(cat $d/device/numa_node)/cpulist; done"""
    assert fabric.run("h2", "sh", "-ec", script).output.split()[:3] == ["mlx5_1", "mlx5_1", "2"]
    for port in host["ports"]:
        answer = fabric.run("h2", "smpquery", "-C", port["device"], "-D", "nodedesc", "0").output
        assert answer.endswith(f"h2 {port['device']}\n")


def test_each_rail_needs_its_own_subnet_manager(sandbox):
    fabric = sandbox.fabric("--rails", 2, "--hosts", 2, "--sm", "none")
    guid = int(fabric.host("h1")["devices"][1]["guid"], 16) + 1
    manager = OpenSM(fabric, "h1", "--guid", hex(guid))
    fabric.wait("active", "h2/weft1", of=manager.process)
    assert [port["state"] for port in fabric.host("h2")["ports"]] == ["init", "active"]
    late = fabric.weft("wait", "--timeout", "1ms", "active", "h2", status=1)
    assert "port 1 of h2/weft0 is in the state init" in late.errors
    assert "it has weft0, weft1" in fabric.weft("wait", "active", "h2/weft2", status=1).errors


def test_each_port_has_an_address_a_name_and_an_interface(sandbox, net):
    fabric = sandbox.fabric("--adapters", 3, "--link", "roce", "--net", net)
    script = """
import fcntl, socket, struct
for k in range(3):
    port = f"/sys/class/infiniband/weft{k}/ports/1"
    interface = open(f"{port}/gid_attrs/ndevs/1").read().strip()
    answer = fcntl.ioctl(socket.socket(), 0x8915, struct.pack("40s", interface.encode()))
    gid = socket.inet_pton(socket.AF_INET6, open(f"{port}/gids/1").read().strip())
    address = socket.gethostbyname(f"h2-p{k}")
    assert socket.if_nametoindex(interface)
    assert socket.inet_ntoa(answer[20:24]) == socket.inet_ntoa(gid[12:]) == address
    assert socket.getnameinfo((address, 0), 0)[0] == socket.gethostbyaddr(address)[0]
    print(interface, address, socket.gethostbyaddr(address)[0])
"""
    interfaces = ["lo", "lo:1", "lo:2"] if net == "shared" else ["eth0", "eth1", "eth2"]
    assert fabric.run("h2-p1", PYTHON, "-Sc", script).output.splitlines() == [
        f"{interfaces[k]} {address_of(net, 2, k)} {name}"
        for k, name in enumerate(["h2", "h2-p1", "h2-p2"])]
    domains = re.findall(r"domain: (\S+)", fabric.run("h2", "fi_info", "-p", "verbs", "-t",
                                                      "FI_EP_MSG").output)
    assert {"weft0", "weft1", "weft2"} <= set(domains)


def test_rdma_cm_picks_the_device_by_address(sandbox, link, net):
    fabric = sandbox.fabric("--rails", 2, "--link", link, "--net", net)
    server = fabric.start("h1", "rping", "-s", "-p", 7174, "-C", 10, "-S", 10_000, "-V")
    fabric.wait("listening", "h1:7174", of=server)
    fabric.run("h2", "rping", "-c", "-a", address_of(net, 1, 1), "-p", 7174, "-C", 10,
               "-S", 10_000, "-V")
    for host in ["h1", "h2"]:
        first, second = sent_by_port(fabric, host)
        assert first < 10_000 and second >= 100_000


def test_loopback_is_the_first_adapters_address_but_its_listener_hears_all(sandbox, link):
    fabric = sandbox.fabric("--rails", 2, "--link", link)
    server = Shell(fabric, "h1")
    assert server.listen("127.0.0.1").query()["device"] == "weft0"
    datagrams = server.create(space=UDP)
    datagrams.bind(address="127.0.0.1", port=0)
    assert datagrams.query()["device"] == "weft0"
    for client, address in [("h1", "127.0.0.1"), ("h2", "127.2.0.1")]:
        active = Shell(fabric, client).resolve(address)
        active.dial()
        assert server.request()[0].query()["device"] == active.query()["device"]


@pytest.mark.parametrize("fault", ["link-down h1/weft0", "device-remove h1/weft0"])
def test_a_host_reaches_itself_by_its_first_active_port(sandbox, link, net, fault):
    fabric = sandbox.fabric("--adapters", 2, "--link", link, "--net", net)
    fabric.fault(fault)
    server = Shell(fabric, "h1")
    server.listen("127.0.0.1")
    active = Shell(fabric, "h1").resolve("127.0.0.1")
    assert active.query()["device"] == "weft1"
    active.send_to(establish(active, server))


def test_weft_sockets_takes_the_rail_of_the_address(sandbox):
    fabric = sandbox.fabric("--rails", 2)
    port = free_port()
    servers, clients = Switch(fabric, "h1"), Switch(fabric, "h2", "--require-rdma")
    server = servers.start(PYTHON, "-Sc", f"""
import socket
connection, (peer, _) = socket.create_server(("", {port})).accept()
print(peer, len(connection.makefile("rb").read()))""")
    fabric.wait("listening", f"h1:{port}", of=server)
    clients.run(PYTHON, "-Sc", f"""
import socket
connection = socket.create_connection(("h1-p1", {port}))
connection.sendall(bytes(1000000))
connection.shutdown(socket.SHUT_WR)
connection.recv(1)""")
    assert server.finish().output == "127.2.0.2 1000000\n"
    first, second = sent_by_port(fabric, "h2")
    assert first < 10_000 and second >= 1_000_000


def test_weft_watch_follows_each_rail(sandbox, link):
    fabric = sandbox.fabric("--rails", 2, "--link", link)
    watcher = fabric.start("h1", "weft", "watch", "--json", "--timeout", "1s", "h2", "h2-p1")

    def states():
        events = map(json.loads, watcher.output.split("\n")[:-1])
        return {event["address"]: event["state"] for event in events}

    watcher.wait_until(lambda: states() == {"127.1.0.2": "up", "127.2.0.2": "up"})
    fabric.fault("link-down s2:2")
    watcher.wait_until(lambda: states() == {"127.1.0.2": "up", "127.2.0.2": "down"})


def test_a_fault_on_a_host_strikes_each_of_its_devices(sandbox):
    fabric = sandbox.fabric("--adapters", 2)
    listeners = [fabric.start("h1", "ibv_asyncwatch", "-d", name) for name in ["weft0", "weft1"]]
    for listener in listeners:
        listener.wait_for("async event FD")
    fabric.fault("device-remove h1")
    for listener in listeners:
        listener.wait_for("IBV_EVENT_DEVICE_FATAL")
    assert "weft" not in fabric.run("h1", "ibv_devices").output
    fabric.fault("clear")
    assert fabric.run("h1", "ls", "/sys/class/infiniband").output.split() == ["weft0", "weft1"]


def test_the_two_rail_example_loses_a_rail_and_returns_to_it(sandbox, link, path):
    """A cable between two switches fails in silence: the hosts' ports stay Active."""
    cabling = sandbox.write("rails.topo", """
        Switch 2 "s1"\n[1] "h1 weft0"[1]\n[2] "h2 weft0"[1]
        Switch 2 "s2"\n[1] "h1 weft1"[1]\n[2] "s3"[2]
        Switch 2 "s3"\n[1] "h2 weft1"[1]
        Ca 1 "h1 weft0"\nCa 1 "h1 weft1"\nCa 1 "h2 weft0"\nCa 1 "h2 weft1"\n""")
    fabric = sandbox.fabric("--topology", cabling, "--link", link, *path)
    parts = [random.randbytes(size).hex() for size in [10 * CHUNK, 10 * CHUNK, 10 * CHUNK + 77]]
    server = fabric.start("h2", "two_rails", "serve")
    fabric.wait("listening", "h2:7472", of=server)
    client = fabric.start("h1", "two_rails", "h2", "h2-p1")

    def send(part):
        with open(client.popen.stdin.fileno(), "w", closefd=False) as stream:
            stream.write(part)

    send(parts[0])
    client.wait_until(lambda: min(sent_by_port(fabric, "h1")) >= 10 * CHUNK)
    fabric.fault("link-down s2:2 after=5msgs")
    send(parts[1])
    client.wait_for("retry counter exceeded\n.*the rail to h2-p1 is down")
    client.wait_until(lambda: sent_by_port(fabric, "h1")[0] >= 25 * CHUNK)
    assert {port["state"] for host in fabric.status()["hosts"] for port in host["ports"]} == {
        "active"}
    fabric.fault("clear")
    client.wait_for("the rail to h2-p1 is back")
    before = sent_by_port(fabric, "h1")[1]
    send(parts[2])
    client.finish()
    assert server.finish().output == "".join(parts)
    assert sent_by_port(fabric, "h1")[1] - before >= 10 * CHUNK


@pytest.mark.parametrize("options, words", [
    ("--adapters 0", "--adapters '0': give a number from 1 to 16"),
    ("--rails 17", "--rails '17': give a number from 1 to 16"),
    ("--adapters 2 --rails 2", "give either --adapters or --rails"),
    ("--rails 2 --topology x", "give either --rails or --topology"),
    ("--hosts 4096 --adapters 3", "that makes 12288 adapters, and a fabric has at most 8192"),
])
def test_wrong_options_are_refused(sandbox, options, words):
    assert words in sandbox.run("weft", "run", *options.split(), "--", "true", status=125).errors


def test_a_running_fabric_keeps_its_adapters(sandbox):
    fabric = sandbox.fabric("--rails", 2)
    fabric.run("h1", "true", weft=["--rails", "2"])
    assert "--adapters 1" in fabric.run("h1", "true", weft=["--adapters", "2"], status=125).errors
