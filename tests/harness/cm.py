"""rdma_cm: waiting for listeners, and driving tests/programs/cm_shell.c."""

import errno
import json

from harness.process import PATIENCE

PORT = 7471


def start_listener(fabric, host, *command, **options):
    """Starts a program, and waits until the host has one more listener on rdma_cm."""
    def listeners():
        return sum(entry["state"] == "LISTEN" for entry in fabric.host(host)["connections"])
    before = listeners()
    process = fabric.start(host, *command, **options)
    process.wait_until(lambda: listeners() > before, "a listener on rdma_cm")
    return process


def run_cm_pair(fabric, server, client, **options):
    """Runs a server on h1 and a client on h2, and checks that both succeed."""
    started = start_listener(fabric, "h1", *server)
    finished = fabric.run("h2", *client, **options)
    return started.finish(), finished


class Shell:
    """A process that makes the librdmacm calls that it is told to."""

    def __init__(self, fabric, host):
        self.process = fabric.start(host, "cm_shell")
        self._calls = 0

    def call(self, command, error=0, **arguments):
        """Returns the answer. The call must end with `error`, an errno."""
        self.process.send(" ".join([command, *(f"{k}={v}" for k, v in arguments.items())]))
        self._calls += 1
        self.process.wait_until(lambda: self.process.output.count("\n") == self._calls, command,
                                PATIENCE + arguments.get("timeout", 0) / 1000)
        answer = json.loads(self.process.output.splitlines()[-1])
        assert answer["errno"] == error, f"{command} {arguments}: {answer}"
        if "data" in answer:
            answer["data"] = bytes.fromhex(answer["data"])
        return answer

    def calls(self, *lines):
        """Makes calls back to back. All must succeed."""
        self.process.send("\n".join(lines))
        self._calls += len(lines)
        self.process.wait_until(lambda: self.process.output.count("\n") == self._calls, lines[-1])
        assert not any(json.loads(line)["errno"]
                       for line in self.process.output.splitlines()[-len(lines):])

    def expect(self, event, status=0, **arguments):
        answer = self.call("event", **arguments)
        assert (answer["event"], answer["status"]) == (event, status)
        return answer

    def expect_nothing(self, timeout=100, **arguments):
        self.call("event", errno.EAGAIN, timeout=timeout, **arguments)

    def create(self, **arguments):
        return Id(self, self.call("create", **arguments)["id"])

    def listen(self, address="0.0.0.0", port=PORT, backlog=0, **arguments):
        listener = self.create(**arguments)
        listener.bind(address=address, port=port)
        listener.listen(backlog=backlog)
        return listener

    def resolve(self, address="127.1.0.1", port=PORT, **arguments):
        """A new id with an address and a route."""
        return self.create(**arguments).reach(address, port)

    def request(self, **arguments):
        """The id of the next CONNECT_REQUEST, and the event."""
        event = self.expect("CONNECT_REQUEST", **arguments)
        return Id(self, event["id"]), event


class Id:
    """Its methods are the shell's commands."""

    def __init__(self, shell, number):
        self.shell = shell
        self.number = number

    def __getattr__(self, command):
        return lambda *error, **words: self.shell.call(command, *error, id=self.number, **words)

    def expect(self, event, status=0, **arguments):
        answer = self.shell.expect(event, status, **arguments)
        assert answer["id"] == self.number
        return answer

    def reach(self, address="127.1.0.1", port=PORT):
        self.resolve(address=address, port=port)
        self.expect("ADDR_RESOLVED")
        self.route()
        self.expect("ROUTE_RESOLVED")
        return self

    def dial(self, **arguments):
        self.qp()
        self.connect(**arguments)
        return self

    def send_to(self, peer, text="hello"):
        peer.post_receive()
        self.post_send(data=text)
        assert self.sent()["status"] == 0
        assert peer.received()["data"] == text.encode()


def establish(active, server, **accept):
    """Connects an id that has a route to a listener of `server`. Returns the passive id."""
    active.dial()
    passive, _ = server.request()
    passive.qp()
    passive.accept(**accept)
    active.expect("ESTABLISHED")
    passive.expect("ESTABLISHED")
    return passive
