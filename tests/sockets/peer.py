"""peer.py PORT: a server that greets each client, and then echoes if asked to and else is mute."""

import socket
import sys
import threading


def serve(connection):
    try:
        wish = connection.recv(1)
        print(wish.decode())
        connection.sendall(wish)
        while wish == b"e" and (data := connection.recv(1 << 16)):
            connection.sendall(data)
        if wish == b"e":
            connection.close()
    except OSError as error:
        print(error)


listener = socket.create_server(("", int(sys.argv[1])))
connections = []
while True:
    connections.append(listener.accept()[0])
    threading.Thread(target=serve, args=connections[-1:], daemon=True).start()
