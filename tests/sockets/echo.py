"""echo.py HOST PORT CONNECTIONS BYTES: checks an echo on each, at first and for each input line."""

import os
import socket
import sys


def check(connection, size):
    for start in range(0, size, 1 << 15):
        data = os.urandom(min(size - start, 1 << 15))
        connection.sendall(data)
        assert connection.recv(len(data), socket.MSG_WAITALL) == data


def resident():
    with open("/proc/self/smaps_rollup") as file:
        return next(int(line.split()[1]) for line in file if line.startswith("Rss:"))


before = resident()
connections = []
for _ in range(int(sys.argv[3])):
    connections.append(socket.create_connection((sys.argv[1], int(sys.argv[2]))))
    connections[-1].sendall(b"e")
    assert connections[-1].recv(1) == b"e"
rounds = 0
while not rounds or sys.stdin.readline():
    for connection in connections:
        check(connection, int(sys.argv[4]))
    rounds += 1
    print(f"round {rounds}: {(resident() - before) // len(connections)} KiB each")
