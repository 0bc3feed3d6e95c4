"""Sends hand-made RoCEv2 packets to a test's own machine. The one argument is JSON.

It shares no code with weft, so it also checks weft's idea of the ICRC.
"""

import json
import random
import socket
import struct
import sys
import zlib

PORT = 4791
IP_MTU_DISCOVER, IP_PMTUDISC_DO = 10, 2
WRITE_ONLY, READ_REQUEST, UD_SEND = 0x0A, 0x0C, 0x64

request = json.loads(sys.argv[1])
generator = random.Random(1)
sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
sender.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
sender.bind((request["source"], PORT))
SOURCE, TO = socket.inet_aton(request["source"]), socket.inet_aton(request["to"])


def packet(opcode, qpn, body, psn=0, flags=0):
    transport = struct.pack("!BBHII", opcode, flags, 0xFFFF, qpn, psn) + body
    length = 8 + len(transport) + 4
    covered = (b"\xff" * 8
               + struct.pack("!BBHHHBBH", 0x45, 0xFF, 20 + length, 0, 0x4000, 0xFF, 17, 0xFFFF)
               + SOURCE + TO + struct.pack("!HHHH", PORT, PORT, length, 0xFFFF)
               + transport[:4] + b"\xff" + transport[5:])
    return transport + struct.pack("<I", zlib.crc32(covered))


def malformed():
    qpn = request["qpn"]
    reth = struct.pack("!QII", request["address"], request["rkey"], 8)
    write = packet(WRITE_ONLY, qpn, reth + b"intruder")
    return [b"", write[:12], packet(WRITE_ONLY, qpn, reth[:8]),
            packet(WRITE_ONLY, qpn, reth + bytes(8), flags=1),
            write + b"x", packet(READ_REQUEST, qpn, reth + bytes(4)),
            write.replace(b"intruder", b"Intruder"),
            write]  # sound, but not from the QP's peer


def junk():
    if generator.randrange(2):
        return generator.randbytes(generator.randrange(300))
    return packet(generator.randrange(256), generator.randrange(1 << 24), generator.randbytes(64))


def connection_request():
    """A CM REQ for TCP port 7471, from a new id and QP each time."""
    req = bytearray(232)
    struct.pack_into("!I4xQQ8xI", req, 0, generator.getrandbits(32), 0x01060000 + 7471, 1,
                     generator.getrandbits(24) << 8)
    req[43] = req[47] = 20 << 3
    req[48:52] = b"\xff\xff\x37\xf0"
    req[52:88] = b"\xff" * 4 + b"".join(bytes(10) + b"\xff\xff" + ip for ip in [SOURCE, TO])
    req[140:176] = b"\x00\x40\x12\x34" + bytes(12) + SOURCE + bytes(12) + TO
    mad = struct.pack("!BBBB4xQH6x", 1, 7, 2, 3, generator.getrandbits(64), 0x10) + req
    return packet(UD_SEND, 1, struct.pack("!II", 0x80010000, 1) + mad)


if request["kind"] == "malformed":
    datagrams = malformed()
else:
    make = junk if request["kind"] == "junk" else connection_request
    datagrams = [make() for _ in range(request["count"])]
print("flooding", flush=True)
for datagram in datagrams:
    sender.sendto(datagram, (request["to"], PORT))
