"""weft beside the kernel's Soft-RoCE: the same perftest commands, in one guest.

The guest's CPUs are emulated, so only the ratios mean anything.
"""

import re
import subprocess
import tempfile
from pathlib import Path

from framework import WEFT, Probe, Row

GUEST = Path(__file__).resolve().parents[1] / "tests/harness/rxe-guest"
COMMANDS = {
    "ib_send_lat -s 8 -n 1000": ("latency", "us"),
    "ib_write_lat -s 8 -n 1000": ("latency", "us"),
    "ib_write_bw -s 65536 -n 200": ("bandwidth", "MiB/s"),
    "ib_read_bw -s 65536 -n 200": ("bandwidth", "MiB/s"),
}
DEVICES = {"weft": f"{WEFT} run --link roce --", "Soft-RoCE": ""}

SCRIPT = """
export WEFT_RUNTIME_DIR=/run/weft
measure() {
    label=$1 && shift
    taskset -c 0 "$@" -F -x 1 >/dev/null &
    until grep -qs ':4853 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; do
        kill -0 $! || exit; sleep 0.1
    done
    echo "$label =" $(taskset -c 1 "$@" -F -x 1 127.0.0.1 2>/dev/null | tail -n 1)
    wait
}
"""

unread: dict[str, float] = {}


def boot_and_measure() -> dict[str, float]:
    script = SCRIPT + "".join(f"measure '{device} {command}' {prefix} {command} --output={output}\n"
                              for command, (output, _) in COMMANDS.items()
                              for device, prefix in DEVICES.items())
    subprocess.run([GUEST], check=True)  # fetches the kernel, before the network is out of reach
    with tempfile.TemporaryDirectory() as directory:
        text = subprocess.check_output(
            ["unshare", "--map-root-user", "--net", GUEST, directory, "tap0", "192.0.2.2/24", "--",
             "sh", "-c", script], stdin=subprocess.DEVNULL, text=True, timeout=900)
    return {label: float(value) for label, value in re.findall(r"^(.*) = (\S+)", text, re.M)}


def probe(device: str, command: str) -> Probe:
    """One boot measures every probe once."""
    label = f"{device} {command}"

    def measure() -> float:
        if label not in unread:
            unread.update(boot_and_measure())
        return unread.pop(label)

    return Probe(f"guest: {label}", measure)


ROWS = [Row(probe("weft", command), unit, probe("Soft-RoCE", command))
        for command, (_, unit) in COMMANDS.items()]
