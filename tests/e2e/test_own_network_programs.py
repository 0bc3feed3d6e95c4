"""--net own, judged by stock clusters on their default binds and ports, and by other runtimes."""

import json
import random
import re
import uuid

import pytest

from harness import wait_until
from harness.ceph import start_monitor

NODES = ["h2", "h3", "h4"]
ADDRESSES = {"h2": "198.18.0.2", "h3": "198.18.0.3", "h4": "198.18.0.4"}
SENTINEL = 26379


class Redis:
    """A master on h2 and two replicas, each with a Sentinel beside it."""

    def __init__(self, fabric):
        self.fabric = fabric
        self.sentinels = {}
        for host in NODES:
            fabric.start(host, "redis-server", "--protected-mode", "no", "--save", "",
                         "--dbfilename", f"{host}.rdb", "--repl-diskless-sync-delay", 0,
                         *(["--replicaof", "h2", 6379] if host != "h2" else [])
                         ).wait_for("Ready to accept")
        wait_until(lambda: self.ask("h2", "info", "replication").count("state=online") == 2)
        for host in NODES:
            fabric.sandbox.write(f"{host}.conf", f"""
                sentinel monitor db {ADDRESSES["h2"]} 6379 2
                sentinel down-after-milliseconds db 3000
                sentinel failover-timeout db 5000""")
            self.sentinels[host] = fabric.start(host, "redis-server", f"{host}.conf", "--sentinel")
        for sentinel in self.sentinels.values():
            sentinel.wait_until(lambda: sentinel.output.count("+sentinel ") >= 2 and
                                sentinel.output.count("+slave ") >= 2, "the others to be found")

    def ask(self, host, *command, port=6379):
        """From h1."""
        return self.fabric.run("h1", "redis-cli", "-h", host, "-p", port, *command).output.strip()

    def master_by(self, host):
        return self.ask(host, "sentinel", "get-master-addr-by-name", "db", port=SENTINEL).split()[0]


@pytest.mark.parametrize("fault", ["power-off h2", "crash h2", "partition h2 h1,h3,h4"])
def test_redis_fails_over_and_the_dead_host_does_not_vote(sandbox, fault):
    fabric = sandbox.fabric("--net", "own")
    redis = Redis(fabric)
    ids = {redis.ask(host, "sentinel", "myid", port=SENTINEL): host for host in NODES}
    redis.ask("h2", "set", "key", "before")
    wait_until(lambda: all(redis.ask(host, "get", "key") == "before" for host in NODES))

    fabric.fault(fault)
    wait_until(lambda: redis.master_by("h3") == redis.master_by("h4") != ADDRESSES["h2"],
               "the failover")
    master = redis.master_by("h3")
    assert redis.ask(master, "get", "key") == "before"
    assert redis.ask(master, "set", "key", "after") == "OK"
    wait_until(lambda: all(redis.ask(host, "get", "key") == "after" for host in NODES[1:]))

    log = redis.sentinels["h3"].output + redis.sentinels["h4"].output
    voters = {ids[voter] for voter in re.findall(r"(\w{40}) voted for", log)}
    assert voters and voters <= {"h3", "h4"}
    assert "OK 2 usable" in redis.ask("h3", "sentinel", "ckquorum", "db", port=SENTINEL)


@pytest.mark.exhaustive
@pytest.mark.timeout(600)
def test_ceph_over_rdma_marks_a_dead_osd_down_and_keeps_the_data(sandbox):
    fabric = sandbox.fabric("--net", "own", "--link", "roce")

    def ceph(*command):
        return fabric.run("h1", "ceph", "--format", "json", *command).output

    def osds_up():
        return [osd["osd"] for osd in json.loads(ceph("osd", "dump"))["osds"] if osd["up"]]

    def rados(*command):
        fabric.run("h1", "rados", "--pool", "data", *command, timeout=180)

    start_monitor(fabric)
    for number, host in enumerate(NODES):
        osd = str(uuid.uuid4())
        ceph("osd", "new", osd, number)
        sandbox.run("mkdir", f"osd.{number}")
        fabric.run(host, "ceph-osd", "--id", number, "--mkfs", "--osd-uuid", osd)
        fabric.start(host, "ceph-osd", "--id", number, "-f")
    wait_until(lambda: osds_up() == [0, 1, 2], "the OSDs", 180)
    ceph("osd", "pool", "create", "data", 8)
    objects = {f"object{n}": random.Random(n).randbytes(1 << 20) for n in range(6)}
    for name, data in objects.items():
        rados("put", name, sandbox.write(name, data))
    # IP is in no counter, so all of this came by RDMA.
    assert all(4 * fabric.counters(host)["port_rcv_data"] > 6 << 20 for host in NODES)

    fabric.fault("power-off h3")
    wait_until(lambda: osds_up() == [0, 2], "osd.1 to be marked down", 180)
    for name, data in objects.items():
        rados("get", name, "copy")
        assert (sandbox.directory / "copy").read_bytes() == data
    rados("put", "later", "copy")


GO = """
package main
import ("fmt"; "net"; "os")
func main() {
    name, _ := os.Hostname()
    port, _ := net.InterfaceByName("ib0")
    addresses, _ := port.Addrs()
    peer, _ := net.LookupHost("h3")
    state, _ := os.ReadFile("/sys/class/infiniband/weft0/ports/1/lid")
    fmt.Println(name, addresses[0].(*net.IPNet).IP, peer[0], string(state))
}
"""
JAVA = """
import java.net.*;
import java.nio.file.*;
class Look {
    public static void main(String[] arguments) throws Exception {
        System.out.println(String.join(" ", InetAddress.getLocalHost().getHostName(),
            NetworkInterface.getByName("ib0").getInetAddresses().nextElement().getHostAddress(),
            InetAddress.getByName("h3").getHostAddress(),
            Files.readString(Path.of("/sys/class/infiniband/weft0/ports/1/lid"))));
    }
}
"""


@pytest.mark.exhaustive
@pytest.mark.parametrize("source, text, command", [
    ("look.go", GO, ["env", "CGO_ENABLED=0", "go", "run"]), ("Look.java", JAVA, ["java"])],
    ids=["go", "java"])
def test_other_runtimes_see_the_host(sandbox, source, text, command):
    result = sandbox.fabric("--net", "own").run("h2", *command, sandbox.write(source, text),
                                                timeout=180)
    assert result.output.split() == ["h2", "198.18.0.2", "198.18.0.3", "0x2"]
