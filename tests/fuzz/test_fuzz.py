"""A short run of each fuzzer from a fixed seed. WEFT_FUZZ_SECONDS asks for a long, random one."""

import fcntl
import os
import re
import struct
import subprocess
from pathlib import Path

import pytest

from harness import ROOT
from harness.devinfo import ADAPTERS, devinfo

BUILD = ROOT / "build-fuzz"
SEEDS = Path(__file__).parent / "seeds"
SECONDS = os.environ.get("WEFT_FUZZ_SECONDS")
RUNS = {"packet": 20000, "mad": 5000, "topology": 30000, "profile": 10000, "control": 2000,
        "netlink": 20000, "fault": 5000}
WORDY = ["fault", "profile"]

PCAP_HEADER, RECORD_HEADER, ETHERNET_HEADER = 24, 16, 14
RESOURCE_NUMBERS = [21, 60, 61, 62, 63, 64, 90]  # RDMA_NLDEV_ATTR_RES_LQPN, _PDN and so on


def captured_frames():
    for path in sorted((ROOT / "tests/data/soft-roce").glob("*.pcap")):
        rest = path.read_bytes()[PCAP_HEADER:]
        while rest:
            end = RECORD_HEADER + struct.unpack_from("<I", rest, 8)[0]
            yield rest[RECORD_HEADER + ETHERNET_HEADER:end]
            rest = rest[end:]


def control_sessions():
    def record(connection, kind, body):
        return struct.pack("<BHHHi", connection, 8 + len(body), kind, 0, 0) + body

    def device(operation, length, data):
        return record(0x82, 6, struct.pack("<IiQQQ40x", operation, -1, 0, length, 0) + data)

    for request in ["status", "events", "topology", "leave"]:
        yield record(1, 2, b'{"request":"%s","follow":true}' % request.encode())
    yield record(1, 2, b'{"request":"join","host":"h2","options":{"hosts":4,"link":"ib"}}')
    yield record(1, 12, b"h1\0")
    yield record(1, 3, b"h1".ljust(68, b"\0"))
    for number in range(32):
        yield b"".join(record(2, 5, struct.pack("<I", n).ljust(512, b"\0")) for n in [0, 1, number])
        yield device(0, 0, b"rdma_cm") + device(3, 64, struct.pack("<IHH56x", number, 56, 512))
    yield device(0, 0, b"umad0") + device(3, 320, bytes(320)) + device(2, 320, b"")


def netlink_requests():
    """Each command, alone and as a dump, for device 0, with and without its port 1."""
    def number(kind, value):
        return struct.pack("<HHI", 8, kind, value)

    device = number(1, 0) + struct.pack("<HH8s", 12, 69, b"uverbs")
    resources = b"".join(number(kind, 1) for kind in RESOURCE_NUMBERS)
    for command in range(32):
        for flags in [5, 0x305]:
            for body in [device + number(3, 1), device + resources]:
                yield struct.pack("<IHHII", 16 + len(body), 5 << 10 | command, flags, 0, 0) + body


def faults():
    """Each line of the file is a seed, in which a semicolon parts one fault from the next."""
    return (line.replace(b"; ", b"\n") for line in (SEEDS / "faults").read_bytes().splitlines())


def write_dictionary(name, path):
    """libFuzzer learns no words from GLib's comparisons, so it is given those of the seeds."""
    words = set(re.findall(r"[A-Za-z][\w/-]*[:=]?", b" ".join(seeds(name)).decode()))
    path.write_text("".join(f'"{word}"\n' for word in sorted(words)))
    return path


def seeds(name):
    if name == "netlink":
        return netlink_requests()
    if name == "fault":
        return faults()
    if name == "control":
        return control_sessions()
    if name == "profile":
        return (devinfo(adapter).encode() for adapter in ADAPTERS)
    if name == "packet":
        return captured_frames()
    return (path.read_bytes() for path in sorted(SEEDS.glob(f"{name}/*")))


@pytest.fixture(scope="session")
def fuzzers():
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run(["make", "fuzzers"], cwd=ROOT, check=True, stdout=subprocess.DEVNULL,
                       env=os.environ | {"MAKEFLAGS": ""})
    return BUILD / "tests/fuzz"


@pytest.mark.timeout(int(SECONDS or 0) + 600)
@pytest.mark.parametrize("name", RUNS)
def test_fuzzer(fuzzers, name, tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(seeds(name)):
        (corpus / str(number)).write_bytes(seed)
    words = [f"-dict={write_dictionary(name, tmp_path / 'words')}"] if name in WORDY else []
    length = [f"-max_total_time={SECONDS}"] if SECONDS else ["-seed=1", f"-runs={RUNS[name]}"]
    result = subprocess.run([fuzzers / f"fuzz_{name}", *length, "-len_control=10", "-timeout=60",
                             "-detect_leaks=0",  # not after each input; still at the end
                             f"-artifact_prefix={BUILD}/{name}-", *words, corpus],
                            stderr=subprocess.PIPE, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-8000:]
    assert "DONE" in result.stderr
