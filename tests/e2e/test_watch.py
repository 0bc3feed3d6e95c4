"""`weft watch` and libweft-watch."""

import json
import re
import subprocess
import time

import pytest

from harness import BUILD, ROOT, SANITIZED, wait_until
from harness.subnet import OpenSM


class Watcher:
    def __init__(self, fabric, timeout, *hosts):
        self.process = fabric.start("h1", "weft", "watch", "--json", "--timeout", timeout, *hosts)
        self.taken = 0

    def news(self):
        return self.process.output.split("\n")[self.taken:-1]

    def expect(self, host, state, *causes):
        event = json.loads(self.process.wait_until(self.news, f"{host} to be {state}")[0])
        self.taken += 1
        assert (event["address"], event["state"]) == (f"127.1.0.{host[1:]}", state)
        assert not causes or event["cause"] in causes
        return self


def test_a_crash_is_reported_while_rdma_writes_still_succeed(each_link):
    watcher = Watcher(each_link, "300ms", "h2").expect("h2", "up", "answer")
    _, writer = each_link.start_pair("ib_write_bw", "-D", 100, "-s", 64, "-t", 1, "-F",
                                     "--rate_limit=1000", "--rate_units=p", "--rate_limit_type=SW",
                                     hosts=("h2", "h3"))

    def await_writes():
        start = each_link.counters("h2")["port_xmit_packets"]
        writer.wait_until(lambda: each_link.counters("h2")["port_xmit_packets"] > start + 200)

    await_writes()
    each_link.fault("crash h2")
    watcher.expect("h2", "down", "silence")
    await_writes()
    assert writer.status is None and "error" not in writer.errors.lower()
    each_link.fault("resume h2")
    watcher.expect("h2", "up")


@pytest.mark.parametrize("timeout", ["300ms", "3600s"])
def test_a_lost_port_is_reported_by_trap(ib, timeout):
    watcher = Watcher(ib, timeout, "h2").expect("h2", "up")
    ib.fault("link-down h2")
    watcher.expect("h2", "down", "trap")
    ib.fault("link-up h2")
    watcher.expect("h2", "up", "answer")


def test_a_second_watcher_on_the_port_has_its_probes(ib):
    watchers = [Watcher(ib, "300ms", "h2").expect("h2", "up") for _ in range(2)]
    ib.fault("link-down h2")
    watchers[0].expect("h2", "down", "trap")
    watchers[1].expect("h2", "down", "silence", "no-route")


def test_only_the_host_that_lost_power_is_reported(each_link):
    watcher = Watcher(each_link, "300ms", "h2", "h3", "127.1.0.3")
    wait_until(lambda: len(watcher.news()) == 2)
    watcher.taken = 2
    each_link.fault("power-off h3")
    watcher.expect("h3", "down")
    each_link.fault("power-on h3")
    watcher.expect("h3", "up")
    assert not watcher.news()


def test_a_host_that_is_down_from_the_start(each_link):
    each_link.fault("crash h2")
    Watcher(each_link, "100ms", "h2").expect("h2", "down")


def test_a_watcher_that_was_stopped_blames_nobody(ib):
    watcher = Watcher(ib, "100ms", "h2").expect("h2", "up")
    watcher.process.stop()
    time.sleep(0.3)
    watcher.process.resume()
    time.sleep(0.3)
    assert not watcher.news()


def test_loss_is_no_alarm(each_link):
    each_link.fault("lossy h2 drop=1%")
    watcher = Watcher(each_link, "40ms", "h2").expect("h2", "up")
    time.sleep(1)
    assert not watcher.news()


def test_text_for_people(ib):
    watcher = ib.sandbox.start("weft", "watch", "--fabric", ib.name, "--timeout", "0.1s", "h2")
    watcher.wait_for(r"^\d\d:\d\d:\d\d\.\d{3} h2 is up: its kernel answers$")
    ib.fault("crash h2")
    watcher.wait_for("h2 is down: its kernel has not answered")


def test_a_program_builds_with_pkg_config(ib, sandbox):
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs",
                                     BUILD / "lib/pkgconfig/weft-watch.pc"], text=True).split()
    subprocess.run(["cc", "-Wall", "-Wextra", "-Werror", ROOT / "examples/watch/watch_peer.c",
                    "-o", sandbox.directory / "watch_peer", *flags,
                    *(["-Wl,--allow-shlib-undefined"] if SANITIZED else [])], check=True)
    program = ib.start("h1", "./watch_peer", "127.1.0.2",
                       env={"LD_LIBRARY_PATH": sandbox.build / "lib"})
    program.wait_for("up")
    ib.fault("crash h2")
    assert program.finish().errors == "up\ndown\n"


@pytest.mark.parametrize("arguments, status, complaint", [
    ([], 2, "give the hosts"),
    (["--timeout", "soon", "h2"], 2, "with its unit"),
    (["--timeout", "-1s", "h2"], 2, "from 10ms"),
    (["--timeout", "nans", "h2"], 2, "from 10ms"),
    (["h2\033[2J"], 2, "no host name or address"),
])
def test_bad_command_lines(sandbox, arguments, status, complaint):
    errors = sandbox.run("weft", "watch", *arguments, status=status).errors
    assert complaint in errors and "\033" not in errors


def test_with_opensm_and_after_it_has_died(sandbox):
    fabric = sandbox.fabric("--sm", "none")
    manager = OpenSM(fabric, "h4").wait_up()
    patient = Watcher(fabric, "3600s", "h3").expect("h3", "up")
    wait_until(lambda: re.search(r"trap_num\.+65", fabric.run("h4", "saquery", "IIR").output))
    fabric.fault("link-down h3")
    patient.expect("h3", "down", "trap")

    early = Watcher(fabric, "300ms", "h2").expect("h2", "up")
    manager.process.kill()
    Watcher(fabric, "300ms", "h2").expect("h2", "unknown", "no-sa")
    assert not early.news()
    fabric.fault("crash h2")
    early.expect("h2", "down", "silence")
