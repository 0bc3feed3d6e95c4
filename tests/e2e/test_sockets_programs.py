"""Debian's servers and their own clients on RDMA. Each server also has a plain TCP client."""

import json
import os
import random
import signal
from pathlib import Path

import pytest

from harness import free_port, wait_until
from harness.sockets import PYTHON, Switch

SERVER = "127.1.0.1"


@pytest.fixture
def servers(ib):
    return Switch(ib, "h1")


@pytest.fixture
def clients(ib):
    return Switch(ib, "h2", "--require-rdma")


def test_redis_with_a_snapshot_under_load(servers, clients, sandbox):
    port = free_port()
    server = servers.start("redis-server", "--port", port, "--protected-mode", "no", "--save", "")
    server.wait_for("Ready to accept")
    where = ["-h", SERVER, "-p", port]

    def plain(*command):
        return sandbox.run("redis-cli", *where, *command).output.strip()

    clients.run("redis-benchmark", *where, "-t", "set,get", "-d", 20000, "-r", 100, "-n", 2000)
    load = clients.start("redis-benchmark", *where, "-c", 20, "-n", 50000, "incr", "count")
    load.wait_until(lambda: plain("get", "count"))
    assert clients.run("redis-cli", *where, "bgsave").output.strip() == "Background saving started"
    server.wait_for("Background saving terminated with success")
    load.finish()
    assert plain("get", "count") == "50000"
    plain("shutdown", "nosave")
    server.finish()
    clients.assert_all_on_rdma(40e6, 30e6)
    assert servers.totals()["tcp_sent"] and not servers.totals()["returned_connections"]
    assert "RDB looks OK" in sandbox.run("redis-check-rdb", "dump.rdb").output


def test_a_thousand_redis_clients_all_get_rdma(each_path):
    port, clients = free_port(), Switch(each_path, "h2")
    server = Switch(each_path, "h1").start("redis-server", "--port", port, "--protected-mode", "no",
                                           "--save", "", "--tcp-backlog", 1024)
    server.wait_for("Ready to accept")
    clients.run("sh", "-c", 'ulimit -Sn 2048 && exec "$@"', "sh", "redis-benchmark", "-h", SERVER,
                "-p", port, "-c", 1000, "-n", 10000, "-t", "get", "-q")
    assert clients.totals()["rdma_connections"] >= 1000, clients.reports()


MEMCACHED_CLIENT = """
import os, socket, sys
from concurrent.futures import ThreadPoolExecutor

def work(name):
    with socket.create_connection((sys.argv[1], int(sys.argv[2]))) as connection:
        stream = connection.makefile("rwb")
        for size in [1, 100, 5000, 70000, 900000] * 4:
            value = os.urandom(size)
            stream.write(b"set k%d 0 0 %d\\r\\n%s\\r\\nget k%d\\r\\n" % (name, size, value, name))
            stream.flush()
            reply = b"STORED\\r\\nVALUE k%d 0 %d\\r\\n%s\\r\\nEND\\r\\n" % (name, size, value)
            assert stream.read(len(reply)) == reply
        stream.close()

list(ThreadPoolExecutor(8).map(work, range(8)))
"""


def test_memcached(servers, clients, sandbox):
    port = free_port()
    server = servers.start("memcached", "-l", SERVER, "-p", port, "-t", 4).wait_listening(port)
    clients.run(PYTHON, "-c", MEMCACHED_CLIENT, SERVER, port)
    sandbox.run(PYTHON, "-c", MEMCACHED_CLIENT, SERVER, port)
    server.signal(signal.SIGTERM)
    server.finish()
    clients.assert_all_on_rdma(30e6, 30e6)
    assert servers.totals()["rdma_sent"] == servers.totals()["tcp_sent"]


@pytest.mark.parametrize("options", [[], ["--reverse", "--zerocopy", "--parallel", 3], None],
                         ids=["forward", "reverse", "plain"])
def test_iperf3(servers, clients, sandbox, options):
    port = free_port()
    server = servers.start("iperf3", "--server", "--one-off", "--port", port).wait_listening(port)
    run = sandbox.run if options is None else clients.run
    client = run("iperf3", "--client", SERVER, "--port", port, "--bytes", "200M", "--json",
                 *options or [])
    received = json.loads(client.output)["end"]["sum_received"]["bytes"]
    assert received > 150e6
    server.finish()
    if options is None:
        assert servers.totals()["tcp_received"] >= received
    else:
        clients.assert_all_on_rdma(*((1, received) if options else (received, 1)))


NGINX = """
daemon off;
worker_processes 2;
pid nginx.pid;
events {{ }}
http {{
    access_log off;
    sendfile on;
    tcp_nopush on;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen {address} reuseport;
        root .;
        location /proxied/ {{ proxy_pass http://{address}/; }}
    }}
}}
"""


def test_nginx_with_two_workers(servers, clients, sandbox):
    port = free_port()
    url = f"http://{SERVER}:{port}"
    sandbox.write("nginx.conf", NGINX.format(address=f"{SERVER}:{port}"))
    page = sandbox.write("page", "a line of the page\n" * 3000).read_text()
    block = random.Random(1).randbytes((1 << 20) + 7)
    with sandbox.write("big", b"").open("wb") as big:
        big.writelines([block] * 1024)
        big.truncate(1 << 30)
    server = servers.start("nginx", "-p", sandbox.directory, "-c", "nginx.conf", "-e", "stderr")
    server.wait_listening(port)

    for path in ["page", "proxied/page"]:
        assert clients.run("curl", "-sSf", f"{url}/{path}").output == page
    assert sandbox.run("curl", "-sSf", f"{url}/page").output == page
    clients.run("sh", "-c", f"curl -sSf {url}/big | cmp - big")
    load = clients.run("wrk", "-t", 2, "-c", 32, "-d", "1s", "--timeout", "30s", f"{url}/page")
    assert int(load.wait_for(r"(\d+) requests in")[1]) and "errors" not in load.output
    assert "Non-2xx" not in load.output
    os.kill(int((sandbox.directory / "nginx.pid").read_text()), signal.SIGQUIT)
    server.finish()
    clients.assert_all_on_rdma(received=1 << 30)
    assert len([report for report in servers.reports() if report["rdma_sent"]]) == 2
    assert servers.totals()["tcp_received"]


def test_postgresql(servers, clients, sandbox):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    port = free_port()
    where = ["-h", SERVER, "-p", port, "-U", "test"]
    sandbox.run(programs / "initdb", "--no-sync", "--no-locale", "-A", "trust", "-U", "test", "db")
    sandbox.write("db/pg_hba.conf", "host all all 127.0.0.0/8 trust\n")
    server = servers.start(programs / "postgres", "-D", "db", "-h", SERVER, "-p", port, "-k", "",
                           "-c", "fsync=off")
    server.wait_for("ready to accept connections")

    def query(run, text, **options):
        return run(programs / "psql", *where, "-Atc", text, "postgres", **options)

    clients.run(programs / "pgbench", *where, "--initialize", "postgres")
    load = clients.run(programs / "pgbench", *where, "-c", 4, "-j", 2, "-t", 100, "postgres")
    assert "actually processed: 400/400" in load.output
    balanced = ("select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts)"
                " from pgbench_history")
    assert query(clients.run, balanced).output == query(sandbox.run, balanced).output == "400|t\n"
    # A backend's last words are written just before it exits, with the socket still open.
    farewell = query(clients.run, "select pg_terminate_backend(pg_backend_pid())", status=2)
    assert "terminating connection due to administrator command" in farewell.errors
    wait_until(lambda: servers.totals()["rdma_connections"] == clients.totals()["rdma_connections"])
    server.signal(signal.SIGINT)
    server.finish()
    clients.assert_all_on_rdma(sent=1e6)
