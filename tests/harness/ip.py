"""A program on a host of `--net own`, with a UDP socket and a TCP listener on the wildcard."""

import ast
from pathlib import Path

SOURCE = Path(__file__).with_name("ip_peer.py").read_text()


class Peer:
    """`peer("tell('h2', 'x')")` calls into ip_peer.py. An OSError gives the errno's name."""

    def __init__(self, fabric, host):
        self.host = host
        self.process = fabric.start(host, "python3", "-S", "-c", SOURCE)
        self._answers = 0
        self("None")

    def begin(self, expression):
        self.process.send(expression)

    def result(self):
        self.process.wait_until(lambda: self.process.output.count("\n") > self._answers,
                                "an answer")
        self._answers += 1
        return ast.literal_eval(self.process.output.split("\n")[self._answers - 1])

    def __call__(self, expression):
        self.begin(expression)
        return self.result()

    def connect(self, other):
        """Returns the address that the other sees."""
        assert self(f"connect({other.host!r})") is None
        return other("accept()")

    def transfer(self, other, size):
        """Over their connection."""
        other.begin(f"receive({size})")
        assert self(f"send({size})") == other.result()

    def reaches(self, other, name=None):
        """Checks that a datagram arrives, and is the first that the other has not read."""
        self(f"tell({name or other.host!r}, 'arrives')")
        text, source = other("hear()")
        assert text == "arrives"
        return source


def diverted(fabric):
    """The hosts whose IP the daemon carries."""
    return [host["name"] for host in fabric.status()["hosts"]
            if any(port["diverted"] for port in host["ports"])]
