"""Driving tests/programs/fault_probe.c."""

FLUSHED, RETRY_EXCEEDED, RNR_RETRY_EXCEEDED = "!5", "!12", "!13"
CQ_ERR, QP_FATAL, DEVICE_FATAL, PORT_ACTIVE, PORT_ERR = 0, 1, 8, 9, 10
LID_CHANGE, GID_CHANGE = 11, 18
RTS, ERR = 3, 6


class Probe:
    """Its methods are the program's commands, and return the words of the answer."""

    def __init__(self, fabric, host, kind="rc", device=0, under=(), **options):
        self.process = fabric.start(host, *under, "fault_probe", kind, device, **options)
        self._lines = 0
        self.address = self._answer("its address")
        self.qpn = self.address[0]

    def _answer(self, what):
        self._lines += 1
        self.process.wait_until(lambda: self.process.output.count("\n") == self._lines, what)
        words = self.process.output.split("\n")[-2].split()
        return [int(word) if word.isdigit() else word for word in words]

    def __getattr__(self, command):
        def call(*arguments):
            self.process.send(" ".join(map(str, [command, *arguments])))
            return self._answer(command)
        return call

    def do(self, request, count=1):
        """Posts requests, and returns their completions."""
        assert getattr(self, request)(count) == [0] * count
        return self.completions(count)


def probe_pair(fabric, hosts=("h1", "h2"), kind="rc", timeout=12, retries=2, device=0, gid=()):
    """By default a request that gets no answer fails after 50 ms. `gid` is as for `use`."""
    first, second = (Probe(fabric, host, kind, device) for host in hosts)
    for probe in (first, second) if gid else ():
        [probe.address[2]] = probe.use(*gid)
    assert first.connect(*second.address, timeout, retries) == [0]
    assert second.connect(*first.address, timeout, retries) == [0]
    return first, second
