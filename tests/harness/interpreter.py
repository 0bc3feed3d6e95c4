"""A Python process on a host, which runs what the test sends it."""

import ast

PROGRAM = """
import ctypes, errno, os, select, signal, subprocess, sys
from socket import *

def listen(address, port=0):
    return create_server((address, port), family=AF_INET6 if ":" in address else AF_INET)

def dial(address, port, family=AF_INET):
    made = socket(family)
    made.setblocking(False)
    made.connect_ex((address, port))
    return made

def tcp_info(connection):
    info = connection.getsockopt(IPPROTO_TCP, TCP_INFO, 3)
    return {"state": {1: "open", 2: "dialling"}.get(info[0], "closed"), "retries": info[2]}

def news(connection):
    '''What has come, or None.'''
    try:
        return connection.recv(99, MSG_DONTWAIT)
    except BlockingIOError:
        return None
    except OSError as error:
        return errno.errorcode[error.errno]

def open_device():
    verbs = ctypes.CDLL("libibverbs.so.1")
    verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
    verbs.ibv_open_device.restype = ctypes.c_void_p
    assert verbs.ibv_open_device(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0]))

for line in sys.stdin:
    *statements, last = line.split("; ")
    exec("; ".join(statements))
    print(repr(eval(last)), flush=True)
"""
COMMAND = ["/usr/bin/python3", "-S", "-c", PROGRAM]


class Interpreter:
    """Calling it with "STATEMENT; ...; EXPRESSION" returns the expression's value."""

    def __init__(self, process):
        self.process = process
        self._lines = 0
        self.pid = self("os.getpid()")

    @classmethod
    def on(cls, fabric, host, *wrapper):
        return cls(fabric.start(host, *wrapper, *COMMAND))

    def __call__(self, line):
        self._lines += 1
        self.process.send(line)
        self.process.wait_until(lambda: self.process.output.count("\n") == self._lines, line)
        return ast.literal_eval(self.process.output.split("\n")[-2])

    def do(self, statements):
        self(f"{statements}; None")

    def wait_until(self, expression):
        return self.process.wait_until(lambda: self(expression), expression)
