"""--net own: what a host looks like, how runs enter it, and what happens where it cannot be had."""

import json
import os
import re
import time
from pathlib import Path

import pytest

from harness import wait_until
from harness.cm import run_cm_pair
from harness.ip import Peer, diverted
from harness.process import process_state

INTERFACE = {"ib": "ib0", "roce": "eth0"}
DEVICE = "/sys/class/infiniband/weft0"
WHERE = "echo $(cat /proc/sys/kernel/hostname) $(hostname -I)"


@pytest.fixture
def own(sandbox):
    return sandbox.fabric("--net", "own")


def addresses(fabric, host):
    """Of each interface that is up."""
    return {interface["ifname"]: [f"{a['local']}/{a['prefixlen']}" for a in interface["addr_info"]
                                  if a["local"] != "::1"]
            for interface in json.loads(fabric.run(host, "ip", "-j", "address").output)
            if "UP" in interface["flags"]}


def test_a_host_has_its_own_interface_and_its_device_leads_there(sandbox, link):
    fabric, name = sandbox.fabric("--net", "own", "--link", link), INTERFACE[link]
    assert addresses(fabric, "h3") == {"lo": ["127.0.0.1/8"], name: ["198.18.0.3/19"]}
    assert fabric.run("h3", "sh", "-c", f"""
        ls {DEVICE}/device/net; ls /sys/class/net
        cd /sys/class/net/{name}; ls device/infiniband; cat operstate dev_port speed
        """).output.split() == [name, name, "lo", "weft0", "up", "0", "100000"]
    assert "default" not in fabric.run("h3", "ip", "route").output
    port = fabric.host("h3")["ports"][0]
    assert (port["interface"], port["address"]) == (name, "198.18.0.3")
    assert "own network" in fabric.weft("status").output


def test_a_static_program_sees_the_host(sandbox, own):
    sandbox.write("look.c", r"""
        #include <arpa/inet.h>
        #include <ifaddrs.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(int count, char **paths) {
            struct ifaddrs *each;
            char text[4096];
            gethostname(text, sizeof(text));
            puts(text);
            for (getifaddrs(&each); each; each = each->ifa_next)
                if (each->ifa_addr && each->ifa_addr->sa_family == AF_INET)
                    puts(inet_ntoa(((struct sockaddr_in *)each->ifa_addr)->sin_addr));
            while (*++paths)
                fwrite(text, 1, fread(text, 1, sizeof(text), fopen(*paths, "r")), stdout);
        }""")
    sandbox.run("cc", "-static", "-o", "look", "look.c")
    lines = own.run("h2", "./look", f"{DEVICE}/ports/1/lid", "/sys/class/misc/rdma_cm/abi_version",
                    "/sys/class/net/ib0/device/infiniband/weft0/ports/1/state",
                    "/sys/devices/system/cpu/online", "/etc/hosts").output.splitlines()
    assert lines[:7] == ["h2", "127.0.0.1", "198.18.0.2", "0x2", "4", "4: ACTIVE",
                         Path("/sys/devices/system/cpu/online").read_text().strip()]
    assert "198.18.0.4\th4 h4-p0" in lines and "127.0.0.1\tlocalhost" in lines


def test_the_rest_of_sys_is_the_machines(sandbox, own):
    look = ["sh", "-c", "ls /sys/fs/cgroup /sys/class/mem/ /sys/devices/system; "
                        "realpath /sys/class/mem/null; stat -f -c %T /sys/devices/system"]
    assert own.run("h1", *look).output == sandbox.run(*look).output


def test_the_mounted_sysfs_follows_a_device_that_goes_and_returns(own):
    """Through /proc/PID/root, no hook leads the way."""
    shell = own.start("h2", "sh", "-c", "echo ready; exec cat")
    shell.wait_for("ready")
    root = Path(f"/proc/{shell.pid}/root")
    own.fault("device-remove h2")
    assert os.listdir(root / "sys/class/infiniband") == []
    own.fault("clear")
    assert (root / DEVICE[1:] / "ports/1/state").read_text() == "4: ACTIVE\n"


def test_hosts_use_the_same_ports_and_see_each_others_addresses(own):
    one, two, three = (Peer(own, host) for host in ["h1", "h2", "h3"])
    assert two.connect(one) == "198.18.0.2"
    two.transfer(one, 1 << 20)
    assert three.reaches(two) == "198.18.0.3"
    assert one("connect('h4')") == "ECONNREFUSED"


def test_jobs_use_the_same_ports_side_by_side(sandbox):
    fabrics = [sandbox.fabric("--net", "own") for _ in range(2)]
    command = ["ibv_rc_pingpong", "--events", "--iters", 10]
    servers = [fabric.start("h1", *command) for fabric in fabrics]
    for fabric, server in zip(fabrics, servers):
        fabric.wait("listening", "h1:18515", of=server)
    for fabric, server in zip(fabrics, servers):
        assert "10 iters" in fabric.run("h2", *command, "h1").output
        server.finish()
        assert fabric.counters("h1")["port_rcv_packets"] >= 10


def test_the_kernel_forwards_while_routes_are_clean(own):
    one, two = Peer(own, "h1"), Peer(own, "h2")
    own.fault("lossy h3 drop=50%")
    own.fault("drop h1 opcode=SEND")
    own.fault("crash h2 after=1000msgs")
    assert diverted(own) == ["h3"]
    with own.daemon_stopped():
        one.connect(two)
        one.transfer(two, 1 << 20)


@pytest.mark.parametrize("group", ["198.18.31.255", "239.1.2.3"])
def test_broadcast_and_multicast_reach_the_hosts_that_faults_leave(own, group):
    one, two, three = (Peer(own, host) for host in ["h1", "h2", "h3"])
    for peer in [two, three]:
        peer("join('239.1.2.3')")
    assert one.reaches(two, group) == three("hear()")[1] == "198.18.0.1"
    own.fault("partition h1 h3")
    one(f"tell({group!r}, 'for h2 alone')")
    assert two("hear()")[0] == "for h2 alone"
    two.reaches(three)


def test_rdma_cm_and_gids_have_the_hosts_addresses(sandbox, link, path):
    fabric = sandbox.fabric("--net", "own", "--link", link, *path)
    options = ["-V", "-v", "-C", 3, "-a", "198.18.0.1"]
    _, client = run_cm_pair(fabric, ["rping", "-s", *options],
                            ["rping", "-c", "-I", "198.18.0.2", *options])
    assert "ping data: rdma-ping-2: " in client.output
    assert fabric.counters("h1")["port_rcv_packets"]
    if fabric.roce:
        assert "::ffff:198.18.0.2, RoCE v2" in fabric.run("h2", "ibv_devinfo", "-v").output
        assert fabric.run("h2", "cat", f"{DEVICE}/ports/1/gid_attrs/ndevs/1").output == "eth0\n"


def test_each_port_has_an_interface_and_a_subnet(sandbox, link):
    sandbox.write("rails.topo", """
        Switch 4 "a"\n[1] "h1"[1]\n[2] "h2"[1]\n[3] "h3"[2]\n[4] "b"[4]\n
        Switch 4 "b"\n[1] "h1"[2]\n[2] "h2"[2]\n
        Ca 2 "h1"\nCa 2 "h2"\nCa 2 "h3"\n""".replace("        ", ""))
    fabric = sandbox.fabric("--net", "own", "--link", link, "--topology", "rails.topo")
    prefix = INTERFACE[link][:-1]
    assert addresses(fabric, "h2") == {"lo": ["127.0.0.1/8"], f"{prefix}0": ["198.18.0.2/19"],
                                       f"{prefix}1": ["198.18.32.2/19"]}
    one, two, three = (Peer(fabric, host) for host in ["h1", "h2", "h3"])
    assert three.reaches(one) == "198.18.0.3"  # from its first port that has a cable
    fabric.fault("link-down h1:1")
    assert two.reaches(one, "h1-p1") == "198.18.32.2"
    fabric.fault("lossy h1 delay=1us")
    assert two.reaches(one, "h1-p1") == "198.18.32.2"
    run_cm_pair(fabric, ["rping", "-s", "-C", 1], ["rping", "-c", "-C", 1, "-a", "h1-p1"])
    assert fabric.counters("h2", port=2)["port_xmit_packets"]


def test_runs_nest_and_keep_their_user_and_directory(sandbox):
    script = f"""{WHERE}; weft run --host h2 -- weft run --host h3 -- sh -c '
        {WHERE}; cat /sys/class/net/ib0/address; weft run -- hostname -I; id -u; pwd
        wc -l </proc/mounts'; wc -l </proc/mounts"""
    *seen, inner, outer = sandbox.run("weft", "run", "--private", "--net", "own", "--",
                                      "sh", "-c", script).output.split()
    assert seen == ["h1", "198.18.0.1", "h3", "198.18.0.3", "02:00:c6:12:00:03", "198.18.0.3",
                    str(sandbox.user.get("user", os.getuid())), str(sandbox.directory)]
    assert inner == outer


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
def test_roots_programs_can_become_other_users(sandbox, tmp_path):
    result = sandbox.run("weft", "run", "--private", "--net", "own", "--", "setpriv", "--reuid=1",
                         "--regid=1", "--clear-groups", "sh", "-c", "id -u; getent hosts h2-p0",
                         root=True, env={"WEFT_RUNTIME_DIR": tmp_path})
    assert result.output.split() == ["1", "198.18.0.2", "h2", "h2-p0"]


def test_a_private_fabric_can_start_inside_a_host(own):
    assert own.run("h2", "weft", "run", "--private", "--net", "own", "--link", "roce", "--host",
                   "h4", "--", "sh", "-c", f"{WHERE}; ls /sys/class/net").output.split() == [
        "h4", "198.18.0.4", "eth0", "lo"]


def test_a_large_fabric_works_from_its_first_packet(sandbox):
    fabric = sandbox.fabric("--net", "own", "--hosts", 256)
    assert Peer(fabric, "h256").reaches(Peer(fabric, "h1")) == "198.18.1.0"
    assert diverted(fabric) == [] and fabric.events(kind="network") == []


def test_a_capture_has_the_ip_packets(sandbox, link):
    fabric = sandbox.fabric("--net", "own", "--link", link, "--capture", "ip.pcap")
    Peer(fabric, "h1").reaches(Peer(fabric, "h2"))
    fabric.down()
    assert sandbox.run("tshark", "-r", "ip.pcap", "-o", "udp.check_checksum:TRUE", "-Y",
                       "udp.port == 7000", "-T", "fields", "-e", "ip.src", "-e", "ip.dst", "-e",
                       "udp.checksum.status").output.split() == ["198.18.0.1", "198.18.0.2", "1"]


def users_of(namespace):
    """The processes that are in a user namespace."""
    def is_in(process):
        try:
            return os.readlink(process / "ns/user") == namespace and process_state(process.name)
        except OSError:
            return False
    return [process for process in Path("/proc").glob("[0-9]*") if is_in(process)]


@pytest.mark.parametrize("first", ["daemon", "run"])
def test_nothing_is_left_after_kill_9(sandbox, first):
    """A namespace lasts only while a process or a mount holds it."""
    def machine():
        return os.listdir("/sys/class/net"), re.findall("weft", Path("/proc/mounts").read_text())

    before = machine()
    job = sandbox.start("weft", "run", "--fabric", "f", "--net", "own", "--", "sh", "-c",
                        "echo ready; exec cat")
    job.wait_for("ready")
    namespace = os.readlink(f"/proc/{job.pid}/ns/user")
    daemon = json.loads(sandbox.run("weft", "status", "--json", "--fabric", "f").output)["pid"]
    assert len(users_of(namespace)) == 2 and machine() == before
    if first == "daemon":
        os.kill(daemon, 9)
        wait_until(lambda: "ib0" not in Path(f"/proc/{job.pid}/net/dev").read_text())
    job.popen.kill()
    wait_until(lambda: not users_of(namespace), "its processes to end")
    wait_until(lambda: not sandbox.running_fabrics(), "the fabric to end")
    assert list(sandbox.runtime.iterdir()) == [] and machine() == before


def test_an_idle_daemon_sleeps(own):
    def wake_ups():
        status = Path(f"/proc/{own.pid}/status").read_text()
        return re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.M)[1]

    def is_quiet():
        before = wake_ups()
        time.sleep(0.3)
        return wake_ups() == before
    wait_until(is_quiet, "the daemon to sleep")


def refused(sandbox, *wrapper):
    """What `weft run` says. It must not start its program, and must leave nothing."""
    result = sandbox.run(*wrapper, "weft", "run", "--private", "--net", "own", "--", "echo", "ran",
                         status=125, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert result.output == "" and list(sandbox.runtime.iterdir()) == []
    return result.errors


def with_limit(kind, count):
    """Each user namespace has limits of its own, which its root may set."""
    return ["unshare", "--map-root-user", "sh", "-c",
            f'echo {count} >/proc/sys/user/max_{kind}_namespaces; exec "$@"', "sh"]


def failing(call, error, when="1+"):
    return ["strace", "-f", "-o", "/dev/null", "-e", f"trace={call}", "-e",
            f"inject={call}:error={error}:when={when}"]


@pytest.mark.parametrize("kind, count", [("user", 0), ("net", 2), ("mnt", 0), ("uts", 0)])
def test_a_limit_on_namespaces_is_an_error_with_its_remedy(sandbox, kind, count):
    errors = refused(sandbox, *with_limit(kind, count))
    assert "sudo sysctl" in errors and f"max_{kind}_namespaces" in errors


@pytest.mark.parametrize("call", ["unshare", "mount"])
def test_a_sandbox_that_refuses_is_an_error_with_its_remedy(sandbox, call):
    assert re.search("Operation not permitted.*(--security-opt|sudo sysctl)",
                     refused(sandbox, *failing(call, "EPERM")))


def test_a_kernel_without_veth_is_an_error_with_its_remedy(sandbox):
    """The first netlink request makes a veth, and such a kernel answers it with EOPNOTSUPP."""
    assert "sudo modprobe veth" in refused(sandbox, *failing("sendto", "EOPNOTSUPP"))


def test_too_few_descriptors_are_an_error_with_its_remedy(sandbox):
    assert "ulimit -Hn" in refused(sandbox, "sh", "-c", 'ulimit -n 64; a=$1; b=$2; shift 2; '
                                   'exec $a $b --hosts 40 "$@"', "sh")


def test_a_host_of_another_fabric_cannot_be_entered_from_inside(sandbox, own):
    other = sandbox.fabric("--net", "own")
    errors = own.run("h1", "weft", "run", "--fabric", other.name, "--", "true", status=125).errors
    assert "cannot enter the network of h1" in errors and "another fabric" in errors


def test_options_that_contradict_it_are_refused(sandbox, own):
    assert "already running, with --net own" in own.weft("up", "--net", "shared", status=1).errors
    assert "give shared or own" in sandbox.run("weft", "up", "--net", "mine", status=2).errors
    assert "either --wire or --net own" in sandbox.run(
        "weft", "up", "--net", "own", "--wire", "127.0.0.1", status=2).errors


def test_the_doctor_says_how_to_allow_it_and_still_passes(sandbox):
    assert re.search("^ok +--net own$", sandbox.run("weft", "doctor").output, re.M)
    output = sandbox.run(*with_limit("user", 0), "weft", "doctor").output
    assert re.search("^note +--net own: .*sudo sysctl user.max_user_namespaces", output, re.M)
