"""Runs on a host, evaluates each line of its input, and prints the result. See harness/ip.py."""

import errno
import hashlib
import random
import socket
import struct
import sys

PORT = 7000
datagrams = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
datagrams.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
datagrams.bind(("", PORT))
listener = socket.create_server(("", PORT))
stream = None


def tell(host, text):
    datagrams.sendto(text.encode(), (host, PORT))


def hear():
    text, (source, _) = datagrams.recvfrom(65536)
    return text.decode(), source


def join(group):
    datagrams.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP,
                         socket.inet_aton(group) + bytes(4))


def connect(host, port=PORT):
    global stream
    stream = socket.create_connection((host, port))


def accept():
    global stream
    stream, (source, _) = listener.accept()
    return source


def send(size):
    data = random.Random(size).randbytes(size)
    stream.sendall(data)
    return hashlib.sha256(data).hexdigest()


def receive(size):
    return hashlib.sha256(stream.makefile("rb").read(size)).hexdigest()


def state():
    """Of the connection: 1 is ESTABLISHED, and 8 says that a FIN has come."""
    return struct.unpack("B", stream.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1))[0]


for line in sys.stdin:
    try:
        result = eval(line)
    except OSError as error:
        result = errno.errorcode[error.errno]
    print(repr(result), flush=True)
