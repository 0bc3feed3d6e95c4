"""What rdma-core 65 asks of weft, with no need for that version to be installed."""

import re
import subprocess
import textwrap
from pathlib import Path

import pytest

from harness.subnet import OpenSM

VERBS = """
import errno, struct
from ctypes import *

ours = CDLL(None, use_errno=True)

def call(name, *arguments):
    "For verbs that take words and return a pointer."
    function = getattr(ours, name)
    function.restype = c_void_p
    return function(*(c_void_p(a) if isinstance(a, int) else a for a in arguments))

def open_device():
    return call("ibv_open_device", c_void_p.from_address(call("ibv_get_device_list", 0)).value)
"""

CM = """
import errno, fcntl, os, struct
from ctypes import addressof, create_string_buffer

CREATE_ID, RESOLVE_ROUTE, GET_EVENT, QUERY, BIND = 0, 4, 12, 19, 20
RESOLVE_SERVICE, WRITE_EVENT = 23, 24
ROUTE_RESOLVED, ADDRINFO_RESOLVED, ADDRINFO_ERROR, USER, INTERNAL = 2, 16, 17, 18, 19
cm = os.open("/dev/infiniband/rdma_cm", os.O_RDWR)
answer = create_string_buffer(4096)

def command(number, layout, *fields, room=len(answer)):
    "Returns 0 or an errno."
    body = struct.pack(layout, *fields)
    try:
        os.write(cm, struct.pack("IHH", number, len(body), room) + body)
    except OSError as error:
        return error.errno
    return 0

def create():
    assert not command(CREATE_ID, "QQHB5x", 77, addressof(answer), 0x13f, 2)
    return struct.unpack_from("I", answer)[0]

def event():
    "Its id, type, status and argument."
    assert not command(GET_EVENT, "Q", addressof(answer))
    uid, *rest = struct.unpack_from("=QIIiQ", answer)
    assert uid == 77
    return rest

def gid():
    return bytes.fromhex(open("/sys/class/infiniband/weft0/ports/1/gids/0").read().replace(":", ""))

def resolve(service_id=0, name=b""):
    "Returns the new id, and 0 or an errno."
    made = create()
    assert not command(BIND, "IHxx128s", made, 48, struct.pack("H6x16s", 27, gid()))
    return made, command(RESOLVE_SERVICE, "IQ64sI4x", made, service_id, name, 2 if name else 1)

def publish(service_id, name):
    umad = os.open("/dev/infiniband/umad0", os.O_RDWR)
    fcntl.ioctl(umad, 0xc01c1b01, struct.pack("=IQQBBB3xBx", 0, 0, 0, 1, 3, 2, 1))
    sm = int(open("/sys/class/infiniband/weft0/ports/1/sm_lid").read(), 16)
    address = struct.pack("5I", 0, 0, 5000, 0, 0) + struct.pack(">IIH", 1, 0x80010000, sm)
    mad = struct.pack(">4B4xQH30xQ", 1, 3, 2, 2, 1, 0x31, 0x57)
    record = struct.pack(">Q16sH2xI16x64s", service_id, gid(), 0xffff, 0xffffffff, name)
    os.write(umad, address.ljust(56, bytes(1)) + (mad + record).ljust(256, bytes(1)))
    assert os.read(umad, 4096)[56 + 3:56 + 6] == bytes([0x81, 0, 0])
    os.close(umad)
"""


def python(fabric, prelude, body, host="h1"):
    return fabric.run(host, "/usr/bin/python3", "-c", prelude + textwrap.dedent(body)).output


def test_a_region_in_a_buffer_keeps_to_its_bounds_and_pd(ib):
    python(ib, VERBS, """
        context = open_device()
        pd, other = call("ibv_alloc_pd", context), call("ibv_alloc_pd", context)
        buffer = c_void_p()
        start = call("ibv_alloc_buf", pd, 8192, byref(buffer))

        def plain(pd, address, length):
            return call("ibv_reg_buf_mr", pd, buffer, address, length, 1)

        def extended(pd, address, length, mask=0x22):
            attr = struct.pack("QiQQQiQQQ", length, 1, mask, 0, address, 0, 0, 0, buffer.value)
            return call("ibv_reg_mr_ex", pd, attr)

        for register in plain, extended:
            for offset, length in (0, 8192), (100, 200), (8191, 1):
                mr = register(pd, start + offset, length)
                assert struct.unpack("4Q", string_at(mr, 32))[1:] == (pd, start + offset, length)
                assert not ours.ibv_dereg_mr(c_void_p(mr))
            for domain, offset, length in [(other, 0, 8), (pd, -1, 8), (pd, 0, 8193),
                                           (pd, 8193, 0), (pd, 16, 2 ** 64 - 8)]:
                assert not register(domain, start + offset, length)
                assert get_errno() == errno.EINVAL
        for mask in 0x20, 0x26, 0x2a:
            assert not extended(pd, start, 8, mask) and get_errno() == errno.EINVAL
        assert ours.ibv_export_buf_dmabuf_fd(buffer) == -1 and get_errno() == errno.ENODATA
        ours.ibv_free_buf(buffer)
    """)
    assert any("another PD" in event["text"] for event in ib.events())


def test_a_parent_domain_may_allow_unprotected_memory(sandbox, ib):
    sandbox.write("parent.c", """
        #include <infiniband/verbs.h>
        int main(void)
        {
            struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
            struct ibv_parent_domain_init_attr attr = { ibv_alloc_pd(context), NULL, 1 << 2 };
            struct ibv_pd *parent = ibv_alloc_parent_domain(context, &attr);

            attr.comp_mask = 1 << 30;
            return !parent || !ibv_reg_mr(parent, &attr, sizeof(attr), 0) ||
                   ibv_alloc_parent_domain(context, &attr);
        }""")
    sandbox.run("cc", "-o", "parent", "parent.c", "-libverbs")
    ib.run("h1", "./parent")


def test_stock_code_of_a_libibverbs_under_another_name_refuses(sandbox, ib):
    """The library's own ibv_import_pd stands for a verb that weft has never heard of."""
    stock = subprocess.check_output(["gcc", "-print-file-name=libibverbs.so"], text=True).strip()
    symbols = subprocess.check_output(["nm", "-D", stock], text=True)
    offset = re.search(r"^(\w+) T ibv_import_pd@", symbols, re.M)[1]
    sandbox.write("libibverbs-0a.so",
                  Path(stock).read_bytes().replace(b"libibverbs.so.1\0", b"libibverbs-a.so\0"))
    python(ib, VERBS, f"""
        bundled = CDLL("./libibverbs-0a.so")
        base = c_size_t.from_address(bundled._handle).value
        verb = CFUNCTYPE(c_void_p, c_void_p, c_uint, use_errno=True)(base + 0x{offset})
        assert not verb(open_device(), 1) and get_errno() == errno.EOPNOTSUPP
    """)


def test_a_program_writes_events_to_its_own_channel(ib):
    python(ib, CM, """
        made = create()
        for kind, error in (USER, 0), (ROUTE_RESOLVED, errno.EINVAL), (INTERNAL, 0):
            assert command(WRITE_EVENT, "IIIiQ312x", made, 0, kind, -5, 2 ** 63 + kind) == error
        assert command(WRITE_EVENT, "IIIiQ312x", made + 1, 0, USER, 0, 0) == errno.ENOENT
        assert [event(), event()] == [[made, kind, -5, 2 ** 63 + kind] for kind in (USER, INTERNAL)]
    """)


@pytest.mark.parametrize("sm", ["embedded", "opensm"])
def test_a_service_resolves_through_the_sa(sandbox, sm):
    fabric = sandbox.fabric(*(["--sm", "none"] if sm == "opensm" else []))
    if sm == "opensm":
        OpenSM(fabric, "h3").wait_up()
    server = python(fabric, CM, """
        for service_id in range(100, 108):
            publish(service_id, b"store")
        publish(200, b"other")
        print(gid())
    """, host="h2").strip()
    python(fabric, CM, f"""
        def records(made, room=len(answer)):
            answer.raw = bytes(len(answer))
            assert not command(QUERY, "QII", addressof(answer), made, 3, room=room)
            count, = struct.unpack_from("I", answer)
            return [struct.unpack_from(">Q16s", answer, 8 + 176 * i) for i in range(count)]

        made, error = resolve(name=b"store")
        assert not error and event()[:3] == [made, ADDRINFO_RESOLVED, 0]
        assert sorted(records(made)) == [(number, {server}) for number in range(100, 108)]
        assert [bool(number) for number, _ in records(made, 400)] == [True] * 2 + [False] * 6
        assert not command(RESOLVE_ROUTE, "II", made, 5000)
        assert event()[:3] == [made, ROUTE_RESOLVED, 0]

        made, error = resolve(200)
        assert not error and event()[:3] == [made, ADDRINFO_RESOLVED, 0]
        assert records(made) == [(200, {server})]

        made, error = resolve(name=b"absent")
        assert not error and event()[:3] == [made, ADDRINFO_ERROR, -errno.ENOENT]
    """)


def test_roce_has_no_sa_to_resolve_a_service(roce):
    python(roce, CM, "assert resolve(1)[1] == errno.EOPNOTSUPP")
