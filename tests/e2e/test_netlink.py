"""RDMA netlink, as iproute2's `rdma` and libraries use it."""

import json
import re

from harness import free_port


def rdma(fabric, *words, host="h2"):
    result = fabric.run(host, "rdma", "-j", "-d", *words)
    assert result.errors == ""
    return flatten(json.loads(result.output))


def flatten(rows):
    """Older versions give a list for each port."""
    return [each for row in rows for each in (flatten(row) if isinstance(row, list) else [row])]


def links(fabric):
    return {link["ifname"]: link for link in rdma(fabric, "link")}


def test_devices_and_links_are_the_hosts(sandbox, link, net):
    fabric = sandbox.fabric("--adapters", 2, "--link", link, "--net", net)
    host = fabric.host("h2")
    assert [(each["ifname"], each["fw"], int(each["node_guid"].replace(":", ""), 16))
            for each in rdma(fabric, "dev")] == [
        (device["name"], "1.0.0", int(device["guid"], 16)) for device in host["devices"]]
    stem = "eth" if fabric.roce else "ib"
    interfaces = ["lo", "lo:1"] if net == "shared" else [f"{stem}0", f"{stem}1"]
    for seen, port, interface in zip(links(fabric).values(), host["ports"], interfaces,
                                     strict=True):
        assert (seen["port"], seen["state"], seen["physical_state"]) == (1, "ACTIVE", "LINK_UP")
        assert seen.get("lid", 0) == port["lid"]
        assert seen["netdev"] == interface
        assert seen["netdev_index"] == int(fabric.run(
            "h2", "cat", f"/sys/class/infiniband/{seen['ifname']}/device/net/{interface}/ifindex"
        ).output)
    assert fabric.run("h2", "rdma", "link", "show", "weft1/1").output.startswith("link weft1/1 ")
    assert fabric.events(kind="process") == []


def test_links_follow_faults_and_the_index_is_that_of_verbs(ib):
    def index_in_verbs():
        return int(ib.run("h2", "python3", "-c", """
from ctypes import *
verbs = CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = POINTER(c_void_p)
print(verbs.ibv_get_device_index(c_void_p(verbs.ibv_get_device_list(None)[0])))""").output)

    first = links(ib)["weft0"]["ifindex"]
    assert index_in_verbs() == first
    ib.fault("link-down h2")
    assert links(ib)["weft0"]["state"] == "DOWN"
    ib.fault("device-remove h2")
    assert links(ib) == {} and rdma(ib, "dev") == []
    ib.fault("clear")
    assert index_in_verbs() == links(ib)["weft0"]["ifindex"] != first


def test_resources_are_those_that_programs_hold(fabric):
    port = free_port()
    server = fabric.start("h2", "rping", "-s", "-a", "0.0.0.0", "-p", port)
    fabric.wait("listening", f"h2:{port}", of=server)
    fabric.start("h1", "rping", "-c", "-v", "-a", "h2", "-p", port).wait_for("ping data")
    [process] = fabric.host("h2")["processes"]
    [qp], [peer] = (rdma(fabric, "res", "show", "qp", host=host) for host in ["h2", "h1"])
    assert (qp["type"], qp["state"], qp["comm"]) == ("RC", "RTS", "rping")
    assert qp["pid"] == process["pid"]
    assert (qp["lqpn"], qp["rqpn"]) == (peer["rqpn"], peer["lqpn"])
    [again] = rdma(fabric, "res", "show", "qp", "link", "weft0/1", "lqpn", qp["lqpn"])
    assert again["rqpn"] == qp["rqpn"]
    [counts] = rdma(fabric, "res")
    listed = {kind: rdma(fabric, "res", "show", kind)
              for kind in ["pd", "cq", "cm_id", "mr", "ctx"]}
    assert {kind: counts[kind] for kind in listed} == {k: len(rows) for k, rows in listed.items()}
    assert {region["pdn"] for region in listed["mr"]} == {qp["pdn"]}
    assert qp["pdn"] in [pd["pdn"] for pd in listed["pd"]]
    assert {(each["state"], each["src-addr"]) for each in listed["cm_id"]} == {
        ("LISTEN", f"0.0.0.0:{port}"), ("CONNECT", f"127.1.0.2:{port}")}
    [counters] = rdma(fabric, "statistic", "show")
    assert counters["engine_messages"] + counters["shortcut_messages"] > 0
    assert rdma(fabric, "res", "show", "qp", host="h3") == []


def test_a_list_longer_than_a_socket_holds(ib):
    ib.start("h2", "/usr/bin/python3", "-c", """
from pyverbs import cq, device, pd, qp
context = device.Context(name="weft0")
domain, queue = pd.PD(context), cq.CQ(context, 1)
held = [qp.QP(domain, qp.QPInitAttr(scq=queue, rcq=queue)) for _ in range(3000)]
print("made", flush=True)
input()""").wait_for("made")
    listed = rdma(ib, "res", "show", "qp")
    assert len({each["lqpn"] for each in listed}) == len(listed) == 3000
    assert {each["state"] for each in listed} == {"RESET"}


def test_nothing_can_be_changed(ib):
    result = ib.run("h2", "rdma", "dev", "set", "weft0", "name", "other", status=None)
    assert result.status and re.search("not permitted", result.errors)
    assert list(links(ib)) == ["weft0"]


def test_the_socket_behaves_as_netlinks(ib):
    ib.run("h1", "python3", "-c", """
import errno, struct
from socket import *
GET, REQUEST, DUMP, ERROR, DONE = 5 << 10 | 1, 1, 0x300, 2, 3
def header(kind, flags, length=16):
    return struct.pack("IHHII", length, kind, flags, 7, 0)
def answer():
    data, sender = ours.recvfrom(4096)
    _, kind, _, sequence, port, first = struct.unpack_from("IHHIIi", data)
    assert (sender, sequence, port) == ((0, 0), 7, 4242)
    return (kind, -first) if kind == ERROR else kind
ours = socket(AF_NETLINK, SOCK_RAW, 20)
ours.bind((4242, 0))
ours.connect((0, 0))
assert ours.getsockname() == (4242, 0)
for damaged in [b"x", header(GET, REQUEST, 17), header(GET, REQUEST, 2**32 - 4)]:
    ours.send(damaged)
ours.send(header(GET, REQUEST) + header(GET, REQUEST | DUMP) * 2)
assert [answer() for _ in range(4)] == [(ERROR, errno.EINVAL), GET, DONE, (ERROR, errno.EBUSY)]
""")
