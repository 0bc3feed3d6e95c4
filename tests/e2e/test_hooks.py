"""What programs see of sysfs, /dev, host names and dlsym."""

import re

import pytest

DEVICE = "/sys/class/infiniband/weft0"


def python(fabric, script, host="h1"):
    return fabric.run(host, "python3", "-c", script).output


def test_sysfs_describes_the_host(each_link):
    host = each_link.host("h3")
    port = host["ports"][0]
    result = each_link.run("h3", "sh", "-c", f"cd {DEVICE} && grep -r . node_guid ports/1")
    files = dict(line.split(":", 1) for line in result.output.splitlines())
    assert int(files["node_guid"].replace(":", ""), 16) == int(host["guid"], 16)
    assert int(files["ports/1/lid"], 16) == port["lid"]
    assert files["ports/1/state"] == "4: ACTIVE"
    assert files["ports/1/phys_state"] == "5: LinkUp"
    assert files["ports/1/pkeys/0"] == "0xffff"
    assert files["ports/1/counters/link_downed"] == "0"
    assert re.fullmatch(r"\d+ Gb/sec \(4X \w+\)", files["ports/1/rate"])
    if each_link.roce:
        assert files["ports/1/link_layer"] == "Ethernet"
        assert files["ports/1/gids/1"] == "0000:0000:0000:0000:0000:ffff:7f01:0003"
        assert files["ports/1/gid_attrs/types/1"] == "RoCE v2"
        assert files["ports/1/gid_attrs/ndevs/1"] == "lo"
    else:
        assert files["ports/1/link_layer"] == "InfiniBand" and port["lid"]
        assert files["ports/1/gids/0"].startswith("fe80:")


@pytest.mark.parametrize("script, expected", [
    ("echo /sys/class/infiniband/*", DEVICE),
    ("bash -c 'echo /sys/class/infiniband/*/ports/*'", f"{DEVICE}/ports/1"),
    ("cat /sys//class/./infiniband//weft0/node_type", "1: CA"),
    ("find /sys/class/infiniband/*/ -name lid", f"{DEVICE}/ports/1/lid"),
    (f"ls -l {DEVICE} /dev/infiniband/uverbs0 | grep -c '^crw'", "1"),
    ("test -c /dev/infiniband/uverbs0 -a -w /dev/infiniband/uverbs0 && echo yes", "yes"),
    (f"ls {DEVICE}/device/net", "lo"),
    (f"cat $(readlink -f {DEVICE}/device)/numa_node", "-1"),
    (f"{{ echo 9 >{DEVICE}/ports/1/lid; }} 2>&- || echo refused", "refused"),
    ("test -e /sys/class/infiniband/mlx5_0 || echo none", "none"),
    ("cat /sys/class/net/lo/ifindex", "1"),
])
def test_shell_tools_see_the_tree(ib, script, expected):
    result = ib.run("h1", "sh", "-c", script)
    assert (result.output.strip(), result.errors) == (expected, "")


def test_libc_gives_paths_as_sysfs_would(ib):
    assert python(ib, f"""
import ctypes
libc = ctypes.CDLL(None)
libc.realpath.restype = ctypes.c_char_p
print(libc.realpath(b"{DEVICE}/device", None).decode())
found = (ctypes.c_size_t * 16)()
assert libc.glob(b"/sys/class/infiniband/*/ports/*", 0, None, found) == 0
print(found[0], ctypes.cast(found[1], ctypes.POINTER(ctypes.c_char_p))[0].decode())
""") == f"/sys/devices/pcifff0:00/fff0:00:01.0/fff0:01:00.0\n1 {DEVICE}/ports/1\n"


@pytest.mark.parametrize("script", [
    "cat {port}/counters/port_xmit_packets",
    "cd {port}; cat counters/port_xmit_packets",
    "cd {port}/counters; cat port_xmit_packets",
    "cd {port}; cd counters; read count <port_xmit_packets; echo $count",
    "grep -rh --include=port_xmit_packets . {port}",
])
def test_counters_are_fresh_however_they_are_named(ib, script):
    *moves, reading = script.format(port=f"{DEVICE}/ports/1").split("; ", script.count("cd "))
    shell = ib.start("h1", "sh", "-c", "; ".join([*moves, reading, "read line", reading]))
    before = int(shell.wait_for(r"\A(\d+)\n")[1])
    ib.run_pair("ibv_rc_pingpong", "-n", 50, "-s", 1)
    assert int(shell.finish().output.split()[1]) >= before + 50


def test_looking_at_sysfs_does_not_attach(ib):
    ib.run("h1", "grep", "-r", ".", f"{DEVICE}/ports")
    assert ib.events(kind="process") == []


def test_host_names_resolve_both_ways(ib):
    python(ib, """
from socket import *
assert gethostbyname("h2") == gethostbyname("H2") == "127.1.0.2"
assert gethostbyname_ex("h4") == ("h4", [], ["127.1.0.4"])
assert gethostbyaddr("127.1.0.3")[0] == "h3"
assert getnameinfo(("127.1.0.1", 80), NI_NUMERICSERV) == ("h1", "80")
assert getnameinfo(("127.1.0.1", 80), NI_NUMERICHOST)[0] == "127.1.0.1"
assert getaddrinfo("h3", 7, type=SOCK_STREAM, flags=AI_CANONNAME | AI_ADDRCONFIG) == [
    (AF_INET, SOCK_STREAM, 6, "h3", ("127.1.0.3", 7))]
assert getaddrinfo("h3", 7, AF_INET6, flags=AI_V4MAPPED)[0][4][0] == "::ffff:127.1.0.3"
assert gethostbyname("localhost") == "127.0.0.1"
try:
    getaddrinfo("h1", 7, flags=AI_NUMERICHOST)
except gaierror:
    pass
else:
    raise AssertionError
""")


def test_a_datagram_for_a_host_comes_from_the_senders_host(ib):
    python(ib, """
from socket import *
def bound(address):
    made = socket(AF_INET, SOCK_DGRAM)
    made.bind((address, 0))
    return made
there, here = bound("h1"), bound("127.0.0.1")
plain, connected = socket(AF_INET, SOCK_DGRAM), socket(AF_INET, SOCK_DGRAM)
connected.connect(there.getsockname())
connected.send(b"a")
plain.sendto(b"b", there.getsockname())
plain.sendmsg([b"c"], [], 0, there.getsockname())
bound("127.0.0.9").sendto(b"d", there.getsockname())
plain.sendto(b"e", here.getsockname())
seen = [receiver.recvfrom(1) for receiver in [there] * 4 + [here]]
assert {data: source[0] for data, source in seen} == {
    b"a": "127.1.0.3", b"b": "127.1.0.3", b"c": "127.1.0.3", b"d": "127.0.0.9", b"e": "127.0.0.1"}
""", host="h3")


def test_the_devices_interface_gives_the_hosts_address_first(each_link):
    """It is not marked as loopback, which libfabric would skip."""
    assert python(each_link, f"""
import fcntl, socket
from ctypes import *
class Interface(Structure):
    pass
Interface._fields_ = [("next", POINTER(Interface)), ("name", c_char_p), ("flags", c_uint),
                      ("address", POINTER(c_ushort))]
libc = CDLL(None)
name = open("{DEVICE}/ports/1/gid_attrs/ndevs/0", "rb").read().strip()
for _ in range(2):
    first = entry = POINTER(Interface)()
    assert libc.getifaddrs(byref(first)) == 0
    while entry:
        if entry[0].name == name and entry[0].address[0] == socket.AF_INET:
            print(socket.inet_ntoa(string_at(entry[0].address, 8)[4:]), entry[0].flags & 9)
        entry = entry[0].next
    libc.freeifaddrs(first)
SIOCGIFADDR = 0x8915
print(socket.inet_ntoa(fcntl.ioctl(socket.socket(), SIOCGIFADDR, name.ljust(40, bytes(1)))[20:24]))
""", host="h4") == "127.1.0.4 1\n127.0.0.1 9\n" * 2 + "127.1.0.4\n"


def test_dlopen_users_get_our_verbs_and_the_stock_rest(ib):
    assert python(ib, """
from ctypes import *
libc = CDLL(None)
libc.dlvsym.restype = libc.dlsym.restype = c_void_p
libc.dlerror.restype = c_char_p
for name in ["libibverbs.so.1", "librdmacm.so.1"]:
    library = CDLL(name)
    handle = c_void_p(library._handle)
    versioned = libc.dlvsym(handle, b"ibv_get_device_list", b"IBVERBS_1.1")
    for function in [library.ibv_get_device_list, CFUNCTYPE(c_int, c_void_p)(versioned)]:
        count = c_int()
        function(byref(count))
        print(count.value)
assert not libc.dlsym(handle, b"ibv_no_such_verb") and b"ibv_no_such_verb" in libc.dlerror()
assert not libc.dlvsym(handle, b"ibv_get_device_list", b"IBVERBS_0")
assert library.ibv_rate_to_mult(2) == 1
""") == "1\n" * 4


def test_rtld_next_still_means_the_callers_next(sandbox, ib):
    sandbox.write("wrap.c", """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>
uid_t geteuid(void) { return ((uid_t (*)(void))dlsym(RTLD_NEXT, "geteuid"))() + 1; }
""")
    sandbox.run("cc", "-shared", "-fPIC", "-o", "wrap.so", "wrap.c")
    result = ib.run("h1", "sh", "-c", "id -u; LD_PRELOAD=$LD_PRELOAD:./wrap.so id -u")
    plain, wrapped = map(int, result.output.split())
    assert wrapped == plain + 1
