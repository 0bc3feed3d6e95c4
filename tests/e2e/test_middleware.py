"""UCX and libfabric, on both link layers."""

import re

import pytest

from harness import free_port
from harness.mpi import HOSTS

MIB = 1 << 20
VERBS_ONLY = {"UCX_TLS": "rc_verbs,ud_verbs"}


def sent_bytes(fabric, *hosts):
    return sum(4 * port["counters"]["port_xmit_data"]
               for host in hosts for port in fabric.host(host)["ports"])


def run_ucx(fabric, cases, count, env):
    """Runs each (test, size) between h1 and h2, and checks that its bytes crossed the fabric."""
    batch = fabric.sandbox.write("batch", "".join(
        f"{test}/{size} -t {test} -s {size} -n {count} -w 1\n" for test, size in cases))
    port = free_port()
    # Where it is built with MPI, it takes itself for a rank unless its input is a terminal.
    command = ["sh", "-c", 'exec ucx_perftest "$@" </dev/ptmx', "sh", "-p", port, "-b", batch, "-f"]
    server = fabric.start("h1", *command, env=env).wait_listening(port)
    client = fabric.run("h2", *command, "h1", env=env)
    server.finish()
    rows = re.findall(rf"^\W*(\w+)/(\d+)\W+{count} ", client.output, re.M)
    assert [(test, int(size)) for test, size in rows] == cases, client
    assert not re.search("ERROR|WARN", server.output + client.output)
    assert sent_bytes(fabric, "h1", "h2") >= count * sum(size for _, size in cases)


def test_ucx_perftest(fabric):
    transfers = [(test, size) for test in ["tag_bw", "ucp_put_bw", "ucp_get"] for size in [8, MIB]]
    atomics = [(f"ucp_{name}", 8) for name in ["add", "fadd", "swap", "cswap"]]
    run_ucx(fabric, [("tag_lat", 8), *transfers, *atomics], 10, VERBS_ONLY)


@pytest.mark.parametrize("option", ["--adapters", "--rails"])
def test_ucx_stripes_over_two_adapters(sandbox, link, option):
    fabric = sandbox.fabric(option, 2, "--link", link)
    run_ucx(fabric, [("tag_bw", 4 * MIB)], 10, VERBS_ONLY)
    for port in fabric.host("h2")["ports"]:
        assert 4 * port["counters"]["port_xmit_data"] >= 15 * MIB


def test_ucx_on_datagrams_alone(fabric):
    run_ucx(fabric, [("tag_lat", 8), ("tag_bw", 100_000)], 10, {"UCX_TLS": "ud_verbs"})


def test_ucx_does_not_join_two_hosts_by_shared_memory(ib):
    run_ucx(ib, [("tag_bw", MIB)], 10, {"UCX_TLS": "sm,rc_verbs,ud_verbs"})


@pytest.mark.parametrize("endpoint, size", [("rdm", MIB), ("dgram", 4000)])
def test_fi_pingpong(each_link, endpoint, size):
    """The recipe in docs/programs.md has the third type of endpoint."""
    port = free_port()
    command = ["fi_pingpong", "-p", "verbs", "-e", endpoint, "-c", "-I", 5, "-S", size]
    server = each_link.start("h1", *command, "-B", port).wait_listening(port)
    client = each_link.run("h2", *command, "-P", port, "h1")
    for side in [client, server.finish()]:
        assert re.search(r"^\S+ +5 +=5 ", side.output, re.M)
    assert sent_bytes(each_link, "h1", "h2") >= 10 * size


def test_each_host_has_its_own_name_and_boot_id(ib):
    script = "hostname; uname -n; cat /proc/sys/kernel/random/boot_id"
    answers = {host: ib.run(host, "sh", "-c", script).output.split() for host in HOSTS}
    assert all(words[:2] == [host, host] for host, words in answers.items())
    assert len({words[2] for words in answers.values()}) == len(HOSTS)


def test_a_real_adapter_stays_hidden(ib, sandbox):
    """libibverbs takes SYSFS_PATH for /sys, so this is what it finds on a machine with one."""
    for name, text in {"infiniband_verbs/abi_version": "6",
                       "infiniband_verbs/uverbs7/abi_version": "1",
                       "infiniband_verbs/uverbs7/ibdev": "mlx5_0",
                       "infiniband/mlx5_0/node_type": "1: CA"}.items():
        path = sandbox.directory / "sys/class" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    env = {"SYSFS_PATH": sandbox.directory / "sys"}
    assert re.findall(r"^ +(\w+)\s+[0-9a-f]{16}", ib.run("h1", "ibv_devices", env=env).output,
                      re.M) == ["weft0"]
    assert ib.run("h1", "ls", "/sys/class/infiniband").output == "weft0\n"
    assert re.findall(r"^\d+: (\w+):", ib.run("h1", "rdma", "dev").output, re.M) == ["weft0"]


def test_a_library_that_dlopens_verbs_and_wants_a_pci_device(each_link):
    assert re.fullmatch(r"weft0 /sys/devices/pci\w{4}:\w\w(/\w{4}:\w\w:\w\w\.\d){2}\n",
                        each_link.run("h1", "python3", "-c", """
import os
from ctypes import *
verbs = CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = POINTER(c_void_p)
verbs.ibv_get_device_name.restype = c_char_p
verbs.ibv_open_device.restype = c_void_p
device = c_void_p(verbs.ibv_get_device_list(None)[0])
name = verbs.ibv_get_device_name(device).decode()
assert verbs.ibv_open_device(device)
print(name, os.path.realpath(f"/sys/class/infiniband/{name}/device", strict=True))
""").output)


def test_verbs_that_newer_programs_call(ib):
    """rdma-core 65's ibv_rc_pingpong registers its buffer with ibv_reg_buf_mr()."""
    ib.run("h1", "python3", "-c", """
import errno
from ctypes import *
CDLL("libibverbs.so.1", RTLD_GLOBAL)
def verb(name, result=c_void_p):
    function = getattr(CDLL(None, use_errno=True), name)
    function.restype = result
    return function
context = c_void_p(verb("ibv_open_device")(c_void_p(
    verb("ibv_get_device_list", POINTER(c_void_p))(None)[0])))
pd = c_void_p(verb("ibv_alloc_pd")(context))
speed, memory = c_uint64(), create_string_buffer(64)
assert verb("ibv_query_port_speed", c_int)(context, 1, byref(speed)) == 0
assert speed.value == 10 * int(open("/sys/class/infiniband/weft0/ports/1/rate").read().split()[0])
def register(mask):
    attributes = (c_uint64 * 9)(64, 1, mask, 0, addressof(memory))
    return verb("ibv_reg_mr_ex", POINTER(c_uint64))(pd, attributes)
buffer = c_void_p()
start = verb("ibv_alloc_buf")(pd, c_size_t(64), byref(buffer))
buffered = verb("ibv_reg_buf_mr", POINTER(c_uint64))(pd, buffer, c_void_p(start), c_size_t(64), 1)
assert register(2)[2:4] == [addressof(memory), 64] and buffered[2:4] == [start, 64]
assert not register(4) and get_errno() == errno.EOPNOTSUPP
""")
