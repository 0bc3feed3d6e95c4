"""Programs of root's fabric that become another user before they open the device."""

import os
import signal
from pathlib import Path

import pytest

from harness import free_port
from harness.ceph import start_monitor
from harness.interpreter import Interpreter
from harness.probe import Probe
from harness.raw_client import start_client
from harness.sandbox import NOBODY, Sandbox
from harness.sockets import Switch

pytestmark = pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")

DROP = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
STRANGER = {"user": NOBODY, "group": NOBODY, "extra_groups": []}


@pytest.fixture
def sandbox(build_copy):
    """Root's, with a umask that lets nobody else in."""
    box = Sandbox(build_copy, as_root=True)
    before = os.umask(0o077)
    yield box
    os.umask(before)
    box.close()


def key_of(fabric):
    return fabric.run("h1", "printenv", "WEFT_GUEST_KEY").output.strip()


def runs_as_nobody(pid):
    return f"\nUid:\t{NOBODY}\t" in Path(f"/proc/{pid}/status").read_text()


def shortcut_messages(fabric):
    return sum(fabric.counters(host)["shortcut_messages"] for host in ["h1", "h2"])


@pytest.mark.parametrize("network", ["shared", "own"])
def test_a_guest_moves_data_to_and_from_root_through_the_engine(sandbox, link, network):
    fabric = sandbox.fabric("--link", link, "--net", network)
    options = ["-C", 100, "-S", 4096, "-V", "-a", "h1"]
    server = fabric.start("h1", "rping", "-s", *options)
    server.wait_until(lambda: fabric.host("h1")["connections"], "it to listen")
    client = fabric.run("h2", "env", "-u", "WEFT_GUEST_KEY", *DROP, "rping", "-c", "-v",
                        *options)
    assert client.output.count("ping data: rdma-ping-") == 100
    server.finish()
    assert fabric.counters("h2")["port_xmit_packets"] > 400 and not shortcut_messages(fabric)


def test_a_guest_sees_its_host_and_shares_its_fate(ib):
    guest = Interpreter.on(ib, "h2")
    guest.do(f"os.setgid({NOBODY}); os.setuid({NOBODY}); open_device()")
    assert guest("ctypes.CDLL(None).prctl(3)") == 0  # PR_GET_DUMPABLE
    assert guest("gethostname(), gethostbyname('h3')") == ("h2", "127.1.0.3")
    assert guest("open('/sys/class/infiniband/weft0/ports/1/state').read()") == "4: ACTIVE\n"
    ib.fault("power-off h3")
    assert guest(f"tcp_info(dial('h3', {free_port()}))['state']") == "dialling"
    ib.fault("power-off h2")
    guest.process.finish(-signal.SIGKILL)


def test_the_workers_of_nginx_get_rdma(sandbox, ib):
    port = free_port()
    sandbox.write("nginx.conf", f"""
        daemon off; user nobody nogroup; pid nginx.pid; events {{ }}
        http {{
            access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
            uwsgi_temp_path .; scgi_temp_path .;
            server {{ listen 127.1.0.2:{port}; return 200 page; }}
        }}""")
    Switch(ib, "h2", "--require-rdma").start("nginx", "-p", sandbox.directory, "-c", "nginx.conf",
                                             "-e", "stderr").wait_listening(port)
    client = Switch(ib, "h1", "--require-rdma")
    assert client.run("curl", "-sSf", f"http://h2:{port}/").output == "page"
    client.assert_all_on_rdma()
    worker, = ib.host("h2")["processes"]
    assert runs_as_nobody(worker["pid"])


@pytest.mark.exhaustive
def test_a_ceph_monitor_that_drops_root_serves_over_rdma(sandbox):
    os.umask(0o022)
    os.chown(sandbox.directory, NOBODY, NOBODY)
    sandbox.directory.chmod(0o755)
    fabric = sandbox.fabric("--net", "own", "--link", "roce")
    monitor = start_monitor(fabric, "--setuser", "nobody", "--setgroup", "nogroup")
    assert "quorum 0 a" in fabric.run("h2", "ceph", "mon", "stat").output
    assert runs_as_nobody(monitor.pid) and fabric.counters("h1")["port_xmit_data"]
    assert not shortcut_messages(fabric)


def test_a_guest_has_no_handle_on_its_peers_memory_nor_the_peer_on_its(ib):
    class AsGuest:
        def start(self, host, *command):
            return ib.start(host, *DROP, *command)

    guest, peer = Probe(AsGuest(), "h1"), Probe(ib, "h2")
    assert guest.connect(*peer.address, 14, 7) + peer.connect(*guest.address, 14, 7) == [0, 0]
    assert guest.do("write", 3) == peer.do("write", 3) == [1, 2, 3]
    assert guest.word() == peer.word() == [3] and not shortcut_messages(ib)
    for probe in [guest, peer]:
        files = [os.readlink(fd) for fd in Path(f"/proc/{probe.process.pid}/fd").iterdir()]
        assert not [name for name in files if name.endswith("/mem")]


def test_a_guest_can_map_nothing_that_others_write(ib):
    Probe(ib, "h1"), Probe(ib, "h2")
    script = """
import mmap
JOIN, MAP_SEGMENT, OPEN = range(3)
link = attached(f"self/task/{os.getpid()}")

def verb(op, number=0):
    send(link, VERBS, struct.pack("II16xQ", op, 0, number).ljust(REQUEST_SIZE, bytes(1)))
    return receive(link)

assert verb(JOIN)[0] == verb(OPEN)[0] == 0
for number in range(1, 50):
    for fd in verb(MAP_SEGMENT, number)[2]:
        try:
            mmap.mmap(fd, 1)
            print(os.fstat(fd).st_ino)
        except PermissionError:
            pass
"""
    size = ib.sandbox.run("verbs_request_size").output
    others = {int(line.split()[4]) for host in ["h1", "h2"]
              for line in Path(f"/proc/{ib.host(host)['processes'][0]['pid']}/maps").open()}
    client = start_client(ib, f"REQUEST_SIZE = {size}{script}", **STRANGER,
                          env={"WEFT_GUEST_KEY": key_of(ib)})
    writable = set(map(int, client.finish().output.split()))
    assert len(writable) == 2 and not writable & others
    as_root = start_client(ib, f"REQUEST_SIZE = {size}{script}").finish()
    assert set(map(int, as_root.output.split())) & others


def test_a_guest_cannot_use_anothers_file_by_its_name(ib):
    holder = ib.start("h1", "python3", "-uc", """
import os, socket
channel = socket.socket(fileno=os.open("/dev/infiniband/rdma_cm", os.O_RDWR))
input(f"nonce {channel.getsockname()[-16:].decode()}\\n")
""")
    nonce = holder.wait_for("nonce (.{16})")[1]
    script = f"""
SYNC = 5
link = attached(f"self/task/{{os.getpid()}}")
send(link, DEVICE, struct.pack("IiQ", SYNC, -1, 0x{nonce}) + bytes(99))
print(receive(link)[0])
"""
    guest = start_client(ib, script, **STRANGER, env={"WEFT_GUEST_KEY": key_of(ib)})
    assert guest.finish().output == "-513\n"  # DEVICE_NEED_FD
    assert start_client(ib, script).finish().output == "0\n"


def test_a_guest_has_no_control_of_the_fabric(ib):
    for command, status in [("weft fault crash h1", 1), ("weft down", 1), ("weft status", 1),
                            ("weft run --host h1 -- true", 125)]:
        assert "another user" in ib.run("h2", *DROP, *command.split(), status=status).errors
    for name in ["umad0", "issm0"]:
        refused = ib.run("h2", *DROP, "sh", "-c", f": </dev/infiniband/{name}", status=2)
        assert "Permission denied" in refused.errors
    script = """
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.enums import IBV_QPT_UD
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPInitAttr
context = Context(name="weft0")
cq, attributes = CQ(context, 1), QPAttr()
for attributes.qkey in [0x11111111, 0x80010000]:
    QP(PD(context), QPInitAttr(qp_type=IBV_QPT_UD, scq=cq, rcq=cq)).to_init(attributes)
    print("set")
"""
    assert ib.run("h2", "python3", "-c", script).output == "set\nset\n"
    refused = ib.run("h2", *DROP, "python3", "-c", script, status=1)
    assert refused.output == "set\n" and "not permitted" in refused.errors


@pytest.mark.parametrize("script, words", [
    ("""send(link, JSON, b'{"request": "fault", "specs": ["crash h1"]}')""", "only root"),
    ("send(link, 8, bytes(16))", "only root"),  # MSG_WARDEN
    ("send(link, ATTACH, b'h1\\0', [os.open('/proc/self/comm', os.O_RDWR)])", "malformed"),
], ids=["command", "warden", "no memory"])
def test_the_guests_socket_takes_only_programs(ib, script, words):
    start_client(ib, f"link = greeted(); {script}; expect_end(link)", **STRANGER,
                 env={"WEFT_GUEST_KEY": key_of(ib)}).finish()
    assert [words in event["text"] for event in ib.events(kind="client")] == [True]
    assert ib.host("h1")["state"] == "running"


def test_a_user_who_is_no_descendant_stays_out(sandbox, ib):
    assert "PermissionError" in start_client(ib, "dial()", **STRANGER).finish(1).errors
    assert "PermissionError" in start_client(ib, "os.listdir()", **STRANGER).finish(1).errors
    key = key_of(ib)
    assert len(key) > 32 and key != key_of(sandbox.fabric())
    assert key not in Path("/proc/net/unix").read_text() + ib.weft("status", "--json").output


def test_the_default_directory_lets_guests_through(sandbox):
    run = sandbox.run("weft", "run", "--private", "--", *DROP, "ibv_devices",
                      env={"WEFT_RUNTIME_DIR": None})
    assert "weft0" in run.output
