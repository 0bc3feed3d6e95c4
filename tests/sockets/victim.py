"""victim.py HOST PORT: blocks in every way on a mute peer, and prints how each call ended."""

import errno
import json
import select
import socket
import sys
import threading


def connect():
    connection = socket.create_connection((sys.argv[1], int(sys.argv[2])))
    connection.sendall(b"m")
    assert connection.recv(1) == b"m"
    return connection


def outcome(call):
    try:
        return repr(call())
    except OSError as error:
        return errno.errorcode[error.errno]


def read(connection):
    return outcome(lambda: connection.recv(1))


def write(connection):
    return outcome(lambda: connection.sendall(bytes(1 << 26)))


def pending_error(connection):
    return errno.errorcode.get(connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))


def wait(connection):
    epoll = select.epoll()
    epoll.register(connection, select.EPOLLIN)
    [(_, events)] = epoll.poll()
    return events & select.EPOLLERR and pending_error(connection)


def run(name, call, connection):
    results[name] = call(connection)


results = {}
connections = [connect() for _ in range(4)]
calls = [("reader", read, 0), ("second reader", read, 0), ("writer", write, 1), ("epoll", wait, 2)]
threads = [threading.Thread(target=run, args=(name, call, connections[i]), daemon=True)
           for name, call, i in calls]
for thread in threads:
    thread.start()
print("connected")
if sys.stdin.readline() != "join\n":
    sys.exit(f"woken: {results}" if results else 0)
for thread in threads:
    thread.join()
select.select([connections[3]], [], [])
results["idle"] = read(connections[3])
results["afterwards"] = [[pending_error(c), read(c), write(c), outcome(c.close)]
                         for c in connections]
print(json.dumps(results))
