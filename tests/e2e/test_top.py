"""`weft top`, in tmux."""

import re

import pytest

from harness import wait_until


class Terminal:
    def __init__(self, sandbox, command, rows=40):
        self.sandbox = sandbox
        self.tmux = ["tmux", "-S", "tmux.socket", "-f", "/dev/null"]
        sandbox.start(*self.tmux, "-D", env={"SHELL": "/bin/sh"})
        wait_until((sandbox.directory / "tmux.socket").exists, "tmux to start")
        self.control("new-session", "-d", "-x", 110, "-y", rows, f"{command}; echo status $?; cat")

    def control(self, *arguments):
        return self.sandbox.run(*self.tmux, *arguments).output

    def wait_for(self, pattern):
        return wait_until(lambda: re.search(pattern, self.control("capture-pane", "-p"), re.M),
                          repr(pattern))


def test_top_shows_traffic_retries_and_faults(sandbox, ib):
    terminal = Terminal(sandbox, f"weft top --fabric {ib.name}")
    terminal.wait_for(r"^h2 +running +active +s1:2 +0 +0 +0 bytes")
    server, client = ib.start_pair("ibv_rc_pingpong", "-e", "-n", 10**9)
    terminal.wait_for(r"^h2 +running +active +s1:2 +1 +1 +[\d.]+\s[kMG]B +[\d.]+\s[kMG]B +[1-9]")
    terminal.wait_for(rf"^h2 +{client.pid}\b.*RC.*RTS")
    ib.fault("lossy h2 drop=5%")
    terminal.wait_for(r"^h2 +running .* [1-9]\d* +0$")
    terminal.wait_for(r"^lossy h2 drop=5%")
    ib.fault("crash h3")
    ib.fault("link-down h4")
    terminal.wait_for(r"^h3 +crashed +active.*\nh4 +running +down")
    terminal.control("send-keys", "q")
    terminal.wait_for("^status 0")


def test_top_shows_each_adapter(sandbox):
    fabric = sandbox.fabric("--rails", 2)
    terminal = Terminal(sandbox, f"weft top --fabric {fabric.name}")
    fabric.start_pair("ibv_rc_pingpong", "-d", "weft1", "-e", "-n", 10**9)
    terminal.wait_for(r"^h2/weft0 +running +active +s1:2 +1 +0 +0 bytes.*\n"
                      r"h2/weft1 +running +active +s2:2 +1 +1 +[\d.]+\s[kMG]B")


def test_top_waits_for_a_fabric_and_does_not_keep_it(sandbox):
    terminal = Terminal(sandbox, "weft top")
    terminal.wait_for("waiting for fabric default")
    run = sandbox.start("weft", "run", "--", "cat")
    terminal.wait_for("fabric default has started")
    run.finish()
    terminal.wait_for("waiting for fabric default")
    assert sandbox.running_fabrics() == []


def test_top_scrolls_and_follows_the_terminals_size(sandbox):
    fabric = sandbox.fabric("--hosts", 30, "--sm", "none")
    terminal = Terminal(sandbox, f"weft top --fabric {fabric.name}", rows=12)
    terminal.wait_for(r"^h8 .*\n q: quit")
    terminal.control("send-keys", "NPage", "Down")
    terminal.wait_for(r"\Ah10 ")
    terminal.control("resize-window", "-x", 20, "-y", 60)
    terminal.wait_for(r"\Afabric.{14}\n(.|\n)*^h30 ")


@pytest.mark.parametrize("command, words", [
    (["weft", "top"], "needs a terminal"),
    (["script", "-qec", "TERM=unheard-of weft top", "/dev/null"], "TERM names no terminal"),
])
def test_top_says_what_it_lacks(sandbox, command, words):
    result = sandbox.run(*command, status=1)
    assert words in result.output + result.errors
