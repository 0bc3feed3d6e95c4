"""The umad and issm devices, by their system calls."""

import textwrap

import pytest

PRELUDE = """
import errno, fcntl, os, select, struct, sys

REGISTER, UNREGISTER, ENABLE_PKEY = 0xc01c1b01, 0x40041b02, 0x1b03

def fails(code, function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        assert error.errno == code, error
    else:
        raise AssertionError(f"{function} did not fail")

def register(fd, qpn, mgmt_class, version, methods=0, rmpp=0):
    request = struct.pack("=IQQBBB3xBx", 0, methods, 0, qpn, mgmt_class, version, rmpp)
    return struct.unpack_from("I", fcntl.ioctl(fd, REGISTER, request))[0]

def request(agent, lid, method, attribute, tid, timeout=1000, header=64):
    address = struct.pack("5I", agent, 0, timeout, 0, 0) + struct.pack(">IIH", 1, 0x80010000, lid)
    mad = struct.pack(">4B4xQH", 1, 3, 2, method, tid, attribute)
    return address.ljust(header, bytes(1)) + mad.ljust(256, bytes(1))

def open_umad(flags=0):
    fd = os.open("/dev/infiniband/umad0", os.O_RDWR | flags)
    fcntl.ioctl(fd, ENABLE_PKEY)
    return fd
"""


def script(body):
    return "/usr/bin/python3", "-u", "-c", PRELUDE + textwrap.dedent(body)


def test_registration(ib):
    ib.run("h1", *script("""
        fd, other = open_umad(), open_umad()
        assert register(fd, 1, 3, 2, methods=1 << 6) == 0
        fails(errno.EINVAL, register, other, 1, 3, 2, 1 << 6)
        fails(errno.EINVAL, register, fd, 0, 3, 2)
        fails(errno.EINVAL, fcntl.ioctl, fd, ENABLE_PKEY)
        assert [register(fd, 1, 3, 2) for _ in range(31)] == list(range(1, 32))
        fails(errno.ENOMEM, register, fd, 1, 3, 2)
        fcntl.ioctl(fd, UNREGISTER, struct.pack("I", 7))
        fails(errno.EIO, os.write, fd, request(7, 5, 1, 1, 1))
        fails(errno.EINVAL, os.write, fd, request(0, 5, 1, 1, 1)[:99])
        os.close(fd)
        assert register(other, 1, 3, 2, methods=1 << 6) == 0
    """))


def explained(fabric, body):
    """What --explain says of a program that then gives up."""
    return fabric.run("h1", *script(textwrap.dedent(body) + "sys.exit(3)"), weft=["--explain"],
                      status=3, timeout=100).errors


def test_a_refused_agent_is_explained(ib):
    assert "failed with ENOMEM: the umad file is at its limit of 32 agents" in explained(ib, """
        fd = open_umad()
        for _ in range(32):
            register(fd, 1, 3, 2)
        fails(errno.ENOMEM, register, fd, 1, 3, 2)
    """)


@pytest.mark.exhaustive
def test_a_refused_mad_is_explained(ib):
    assert "ENOMEM: the agent is at its limit of 65536 unanswered MADs" in explained(ib, """
        fd = open_umad()
        agent = register(fd, 1, 3, 2)
        for tid in range(65536):
            os.write(fd, request(agent, 99, 1, 1, tid, timeout=3600000))
        fails(errno.ENOMEM, os.write, fd, request(agent, 99, 1, 1, 65536))
    """)


def test_roce_has_no_qp0_and_no_issm(roce):
    roce.run("h1", *script("""
        fails(errno.EPROTONOSUPPORT, register, open_umad(), 0, 1, 1)
        fails(errno.ENOENT, os.open, "/dev/infiniband/issm0", os.O_RDONLY)
    """))


def test_a_timeout_returns_the_header(ib):
    ib.run("h1", *script("""
        fd = open_umad(os.O_NONBLOCK)
        agent = register(fd, 1, 3, 2)
        fails(errno.EAGAIN, os.read, fd, 320)
        os.write(fd, request(agent, 99, 1, 1, tid=1, timeout=3600000))
        fails(errno.EINVAL, os.write, fd, request(agent, 99, 1, 1, tid=1))
        os.write(fd, request(agent, 5, 1, 1, tid=2, timeout=0))
        os.write(fd, request(agent, 99, 1, 1, tid=3, timeout=20))
        select.select([fd], [], [])
        record = os.read(fd, 320)
        assert len(record) == 64 + 24
        assert struct.unpack_from("2I", record) == (agent, errno.ETIMEDOUT)
        assert struct.unpack_from(">I", record, 64 + 12) == (3,)
        assert select.select([fd], [], [], 0)[0] == []
    """))


def test_a_long_answer_waits_for_a_large_buffer(ib):
    ib.run("h1", *script("""
        fd = os.open("/dev/infiniband/umad0", os.O_RDWR)
        agent = register(fd, 1, 3, 2, rmpp=1)
        os.write(fd, request(agent, 5, 0x12, 0x11, tid=1, header=56))
        fails(errno.EINVAL, os.read, fd, 56 + 255)
        fails(errno.ENOSPC, os.read, fd, 56 + 256)
        record = os.read(fd, 4096)
        assert len(record) == struct.unpack_from("I", record, 16)[0] == 56 + 56 + 5 * 112
        assert record.count(b" weft0") == 4
    """))


def test_issm_has_one_holder(ib):
    def is_sm():
        return "IsSM\n" in ib.run("h1", "smpquery", "portinfo", 2).output

    hold = """
        os.open("/dev/infiniband/issm0", os.O_RDONLY)
        print("held")
        sys.stdin.read()
    """
    first = ib.start("h2", *script(hold))
    first.wait_for("held")
    assert is_sm() and "trap 144" in ib.wait_for_event(kind="trap", host="h2")["text"]
    second = ib.start("h2", *script("""
        fails(errno.EAGAIN, os.open, "/dev/infiniband/issm0", os.O_RDONLY | os.O_NONBLOCK)
        print("refused")
    """ + hold))
    second.wait_for("refused")
    assert is_sm() and "held" not in second.output
    first.kill()
    second.wait_for("held")
    assert is_sm()
    second.finish()
    assert not is_sm()


def test_each_mad_is_an_edge_on_a_descriptor_that_was_passed(ib):
    ib.run("h1", *script("""
        import socket
        near, far = socket.socketpair()
        original = open_umad()
        agent = register(original, 1, 3, 2)
        socket.send_fds(near, [b"x"], [original])
        with open("/dev/null", "wb", 0) as ordinary:
            ordinary.write(b"x")
            number = ordinary.fileno()
        assert socket.recv_fds(far, 1, 1)[1] == [number]
        edges = select.epoll()
        edges.register(number, select.EPOLLIN | select.EPOLLET)
        for tid in range(3):
            os.write(number, request(agent, 999, 1, 1, tid, timeout=1))
            assert edges.poll(10)
        for _ in range(3):
            assert len(os.read(number, 320)) > 64 and not edges.poll(0)
        assert not select.select([number], [], [], 0)[0]
    """))
