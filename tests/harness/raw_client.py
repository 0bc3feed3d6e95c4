"""A client that speaks the control protocol itself."""

CLIENT = """
import os, random, socket, struct, subprocess, sys
HELLO, JSON, TREE, ATTACH, VERBS, DEVICE = range(1, 7)
MAILBOX = 12
os.chdir(sys.argv[1])

def send(link, kind, body=b"", fds=(), flags=0):
    socket.send_fds(link, [struct.pack("HHi", kind, flags, 0) + body], fds)

def receive(link):
    try:
        data, fds, _, _ = socket.recv_fds(link, 8192, 4)
    except ConnectionResetError:
        return None
    return (struct.unpack_from("4xi", data)[0], data[8:], fds) if data else None

def dial():
    link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    link.connect(os.environ.get("WEFT_GUEST_KEY", "control"))
    return link

def greeted():
    link = dial()
    send(link, HELLO, sys.argv[2].encode())
    assert receive(link)[0] == 0
    return link

def attached(pid="self"):
    link = greeted()
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        send(link, ATTACH, b"h1\\0", [memory.fileno()])
    assert receive(link)[0] == 0
    return link

def expect_end(link):
    while receive(link):
        pass
"""


def start_client(fabric, script, **options):
    status = fabric.status()
    return fabric.sandbox.start("python3", "-c", CLIENT + script, status["directory"],
                                status["version"], **options)
