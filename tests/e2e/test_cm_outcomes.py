"""What each side of an rdma_cm connection sees, through stock librdmacm, on both link layers.

The outcomes that take a minute of retries are in tests/unit/test_cm.c, in simulated time, and
here too if WEFT_TEST_LONG is set.
"""

import errno
import ipaddress
import os
import re

import pytest

from harness.cm import PORT, Shell, establish
from harness.process import wait_until
from harness.subnet import OpenSM

LONG = os.environ.get("WEFT_TEST_LONG")
UDP, IB = 0x111, 0x13F
TOS, REUSEADDR, AFONLY, ACK_TIMEOUT = range(4)
RTS, ERR = 3, 6
RETRY_EXC_ERR, RNR_RETRY_EXC_ERR = 12, 13


@pytest.fixture
def server(each_link):
    return Shell(each_link, "h1")


@pytest.fixture
def client(each_link):
    return Shell(each_link, "h2")


@pytest.fixture
def connection(server, client):
    server.listen()
    active = client.resolve()
    return active, establish(active, server)


def logged(fabric, cause):
    return fabric.wait_for_event(kind="cm", cause=cause)["text"]


def gid_of(fabric, host):
    text = fabric.run(host, "cat", "/sys/class/infiniband/weft0/ports/1/gids/0").output
    return str(ipaddress.IPv6Address(text.strip()))


def test_private_data_and_read_depths_cross(server, client):
    server.listen()
    active = client.resolve()
    qpn = active.qp()["qpn"]
    active.connect(errno.EINVAL, data="x" * 57)
    active.connect(data="x" * 56, responder_resources=2, initiator_depth=5)
    passive, event = server.request()
    assert (event["data"], event["qpn"]) == (b"x" * 56, qpn)
    assert (event["responder_resources"], event["initiator_depth"]) == (5, 2)
    passive.qp()
    passive.accept(data="welcome")
    assert active.expect("ESTABLISHED")["data"] == b"welcome".ljust(196, b"\0")
    passive.expect("ESTABLISHED")
    active.send_to(passive)
    passive.send_to(active)
    ours, theirs = active.query(), passive.query()
    assert (ours["local"], ours["remote"], ours["remote_port"]) == ("127.1.0.2", "127.1.0.1", PORT)
    assert (theirs["remote"], theirs["remote_port"]) == ("127.1.0.2", ours["local_port"])


def test_ipv6_and_af_ib_addresses(each_link, server, client):
    gid = gid_of(each_link, "h1")
    server.listen("::")
    server.listen("ib:::", PORT + 1)
    for address, port in [(gid, PORT), ("::ffff:127.1.0.1", PORT), ("127.1.0.1", PORT),
                          (f"ib:{gid}", PORT + 1)]:
        active = client.resolve(address, port)
        passive = establish(active, server)
        active.send_to(passive)
        assert passive.query()["local"] == address.removeprefix("ib:")
        assert passive.query()["remote"] == active.query()["local"]


def test_loopback_means_this_host(each_link, server, client):
    other = Shell(each_link, "h1")
    bound = server.listen("127.0.0.1").query()
    assert (bound["device"], bound["local"]) == ("weft0", "127.1.0.1")
    server.listen("127.1.0.1", PORT + 1)
    server.listen("::", PORT + 2)
    for address, port in [("127.0.0.1", PORT), ("127.0.0.1", PORT + 1), ("::1", PORT + 2)]:
        active = other.resolve(address, port)
        active.send_to(establish(active, server))
    client.resolve("127.0.0.1").dial().expect("REJECTED", 8)


def test_binding(server, client):
    server.listen("127.1.0.1")
    client.listen("127.1.0.2")
    server.listen("127.1.0.1", space=UDP)
    second = server.create()
    second.bind(errno.EADDRINUSE, address="127.1.0.1", port=PORT)
    second.bind(errno.EADDRNOTAVAIL, address="127.1.0.2")
    second.bind(errno.ENODEV, address="192.0.2.1")
    second.bind(errno.EACCES, port=80)
    second.bind()
    assert 32768 <= second.query()["local_port"] < 61000
    sharing = [server.create(), server.create()]
    for id in sharing:
        id.option(name=REUSEADDR)
        id.bind(address="127.1.0.1", port=PORT + 1)
    sharing[0].listen(errno.EADDRINUSE)
    sharing[1].destroy()
    sharing[0].listen()


def test_addresses_that_do_not_resolve(each_link, client):
    id = client.create()
    id.resolve(address="192.0.2.1")
    id.expect("ADDR_ERROR", -errno.ENODEV)
    assert "192.0.2.1:0: it is outside this fabric" in logged(each_link, "no-address")
    id.resolve(address="127.1.0.99", timeout=50)
    id.expect("ADDR_ERROR", -errno.ETIMEDOUT)
    each_link.fault("power-off h1")
    id.resolve(address="127.1.0.1", timeout=50)
    id.expect("ADDR_ERROR", -errno.ETIMEDOUT)
    assert "h1 is powered off" in each_link.events(cause="no-address")[-1]["text"]
    id.resolve(address="127.1.0.1")
    each_link.fault("power-on h1")
    id.expect("ADDR_RESOLVED")


def test_a_path_query_that_the_sa_refuses(ib):
    id = Shell(ib, "h2").create()
    id.resolve(address="ib:fe80::dead")
    id.expect("ADDR_RESOLVED")
    id.route()
    id.expect("ROUTE_ERROR", -errno.EINVAL)
    assert "the SA knows no path" in logged(ib, "no-route")


def test_a_path_query_with_no_sa(sandbox):
    fabric = sandbox.fabric("--sm", "none")
    id = Shell(fabric, "h2").create()
    id.resolve(address="127.0.0.1")
    id.expect("ADDR_RESOLVED")
    id.route(timeout=50)
    id.expect("ROUTE_ERROR", -errno.ETIMEDOUT)
    assert "does not answer" in logged(fabric, "no-route")


def test_a_program_can_supply_the_path(server, client):
    server.listen()
    known = client.resolve()
    active = client.create()
    active.resolve(address="127.1.0.1", port=PORT)
    active.expect("ADDR_RESOLVED")
    active.copy_route(other=known.number, mtu=2)
    active.expect("ROUTE_RESOLVED")
    passive = establish(active, server)
    assert active.query()["mtu"] == passive.query()["mtu"] == 2


def test_nobody_listens(each_link, server, client):
    server.create().bind(port=PORT)
    active = client.resolve().dial()
    active.expect("REJECTED", 8)
    assert active.query()["state"] == ERR
    assert f"127.1.0.1:{PORT} was rejected with status 8: nobody" in logged(each_link, "rejected")


def test_a_request_waits_a_little_for_its_listener(each_link):
    """One process sends all the lines at once, so that no delay of ours comes between them."""
    shell = Shell(each_link, "h1")
    listener = shell.create()
    gone, early = shell.resolve(), shell.resolve()
    shell.calls(f"connect id={gone.number} qpn=1", f"destroy id={gone.number}",
                f"connect id={early.number} qpn=2", f"bind id={listener.number} port={PORT}",
                f"listen id={listener.number}")
    assert shell.request()[1]["qpn"] == 2
    shell.expect_nothing(0)


def test_the_listener_is_for_another_address_or_qp_type(each_link, server, client):
    only_ipv6 = server.create()
    only_ipv6.option(name=AFONLY)
    only_ipv6.bind(address="::", port=PORT)
    only_ipv6.listen()
    client.resolve().dial().expect("REJECTED", 28)
    assert "another address or QP type" in logged(each_link, "wrong-listener")

    server.listen(space=UDP)
    active = client.create(space=IB)
    active.resolve(address=f"ib:{gid_of(each_link, 'h1')}", port=PORT, service_space=UDP)
    active.expect("ADDR_RESOLVED")
    active.route()
    active.expect("ROUTE_RESOLVED")
    active.dial().expect("REJECTED", 28)
    server.expect_nothing(0)


def test_the_server_says_no(server, client):
    server.listen()
    for refuse, status, data in [(lambda id: id.reject(data="busy"), 28, b"busy"),
                                 (lambda id: id.reject(ece=1), 35, b""),
                                 (lambda id: id.destroy(), 28, b""),
                                 (lambda id: server.process.kill(), 28, b"")]:
        active = client.resolve().dial()
        refuse(server.request()[0])
        assert active.expect("REJECTED", status)["data"] == data.ljust(148, b"\0")


def test_a_listener_that_goes_rejects_what_it_has_not_fetched(each_link, server, client):
    listener = server.listen()
    active = client.resolve().dial()
    server.process.wait_until(lambda: len(each_link.host("h1")["connections"]) == 2)
    listener.destroy()
    active.expect("REJECTED", 28)
    server.expect_nothing(0)


def test_a_full_backlog_is_silent_until_the_req_comes_again(each_link, server):
    client = Shell(each_link, "h1")
    server.listen(backlog=1)
    first, second = client.resolve(), client.resolve()
    first.dial(data="first")
    second.dial(data="second")
    assert "backlog is full" in logged(each_link, "backlog-full")
    assert server.request()[1]["data"].startswith(b"first")
    server.expect_nothing()
    client.expect_nothing(0)
    assert server.request()[1]["data"].startswith(b"second")


def test_the_client_gives_up_half_way(each_link, server, client):
    server.listen()
    active = client.resolve().dial()
    passive, _ = server.request()
    passive.qp()
    active.destroy()
    assert "status 4" in logged(each_link, "rejected")
    passive.accept(errno.EINVAL)
    server.expect_nothing(0)

    # With the REP lost, the client is still waiting for it when the server has accepted.
    client.resolve().dial()
    passive, _ = server.request()
    passive.qp()
    each_link.fault("partition h1 h2")
    passive.accept()
    each_link.fault("clear")
    client.process.kill()
    passive.expect("REJECTED", 4)


def test_the_client_goes_without_taking_the_rep(server, client):
    server.listen()
    active = client.resolve().dial()
    passive, _ = server.request()
    passive.qp()
    passive.accept()
    active.destroy()
    passive.expect("REJECTED", 28)


def test_a_qp_that_cannot_reach_rts(server, client):
    server.listen()
    active = client.resolve().dial()
    active.break_qp()
    passive, _ = server.request()
    passive.qp()
    passive.accept()
    active.expect("CONNECT_ERROR", -1)


def test_notify_establishes_before_the_rtu(server, client):
    server.listen()
    active = client.resolve()
    active.connect(qpn=1234)
    passive, _ = server.request()
    passive.accept(qpn=5678)
    assert active.expect("CONNECT_RESPONSE")["qpn"] == 5678
    server.expect_nothing(0)
    passive.notify()
    passive.expect("ESTABLISHED")
    active.establish()
    passive.notify(errno.EISCONN)
    server.expect_nothing(0)


def test_a_qp_number_that_is_still_connected_is_stale(server, client):
    server.listen()
    old = client.resolve()
    old.connect(qpn=1234)
    server.request()[0].accept(qpn=5678)
    old.expect("CONNECT_RESPONSE")
    old.establish()
    server.expect("ESTABLISHED")
    new = client.resolve()
    new.connect(qpn=1234)
    new.expect("REJECTED", 10)
    old.expect("DISCONNECTED")


def test_ud_service(each_link, server, client):
    client.resolve(space=UDP).dial().expect("UNREACHABLE", 1)
    assert "nobody listens" in logged(each_link, "unreachable")
    server.listen(space=UDP)
    active = client.resolve(space=UDP).dial()
    server.request()[0].reject(data="no")
    assert active.expect("UNREACHABLE", 2)["data"] == b"no".ljust(136, b"\0")

    active = client.resolve(space=UDP).dial(data="who")
    passive, event = server.request()
    assert event["data"] == b"who".ljust(180, b"\0")
    passive.qp()
    passive.accept()
    active.expect("ESTABLISHED")
    active.send_to(passive)
    server.expect_nothing(0)


def test_disconnect_waits_for_the_peer_and_ends_in_timewait(server, client):
    server.listen()
    active = client.create()
    active.option(name=ACK_TIMEOUT, value=14)
    passive = establish(active.reach(), server)
    active.disconnect()
    passive.expect("DISCONNECTED")
    client.expect_nothing()
    assert (active.query()["state"], passive.query()["state"]) == (ERR, RTS)
    passive.disconnect()
    active.expect("DISCONNECTED")
    active.expect("TIMEWAIT_EXIT")
    passive.expect("TIMEWAIT_EXIT")


def test_the_peer_is_killed(server, connection):
    server.process.kill()
    connection[0].expect("DISCONNECTED")


def test_the_peers_host_dies_in_silence(each_link, server, client):
    server.listen()
    active = client.create()
    active.option(name=ACK_TIMEOUT, value=10)
    establish(active.reach(), server)
    each_link.fault("power-off h1")
    client.expect_nothing()
    active.post_send()
    assert active.sent()["status"] == RETRY_EXC_ERR
    client.expect_nothing(0)


def test_a_crashed_host_cleans_up_only_when_it_resumes(each_link, server, client, connection):
    pid = server.process.pid
    each_link.fault("crash h1")
    os.kill(pid, 9)
    client.expect_nothing()
    each_link.fault("resume h1")
    connection[0].expect("DISCONNECTED")


@pytest.mark.parametrize("fault", ["device-remove", "device-fatal"])
def test_device_removal(each_link, server, connection, fault):
    _, passive = connection
    each_link.fault(f"{fault} h1")
    passive.expect("DEVICE_REMOVAL")
    server.expect_nothing(0)
    passive.notify(errno.ENXIO)
    passive.destroy()


@pytest.mark.parametrize("keeps_ids", [False, True])
@pytest.mark.parametrize("fault", ["device-remove", "device-fatal"])
def test_a_running_program_uses_the_device_that_returns(each_link, server, client, fault,
                                                        keeps_ids):
    server.listen(port=PORT + 1)
    for _ in range(2):
        bound = server.listen("127.1.0.1")
        each_link.fault(f"{fault} h1")
        bound.expect("DEVICE_REMOVAL")
        if not keeps_ids:
            bound.destroy()
        each_link.fault("clear")
        wait_until(lambda: each_link.host("h1")["ports"][0]["state"] == "active", "the port")
        if keeps_ids:
            assert server.call("devices")["usable"] == 1
        active = client.resolve(port=PORT + 1)
        passive = establish(active, server)
        active.send_to(passive)
        passive.destroy()
        active.expect("DISCONNECTED")


def test_rnr_retries_are_those_that_the_peer_asked_for(server, client):
    server.listen()
    active = client.resolve()
    passive = establish(active, server, rnr_retry_count=0)
    assert passive.query()["rnr_retry"] == 7
    active.post_send()
    assert active.sent()["status"] == RNR_RETRY_EXC_ERR


def test_migration_takes_waiting_events_along(server, client):
    listener = server.listen()
    active = client.resolve().dial()
    listener.migrate(channel=1)
    passive, _ = server.request(channel=1)
    passive.qp()
    passive.accept()
    active.expect("ESTABLISHED")
    passive.migrate(channel=0)
    passive.expect("ESTABLISHED")
    server.expect_nothing(0, channel=1)


def test_a_port_stays_in_a_group_until_its_last_member_leaves(server, client):
    members = []
    for shell, address in [(server, "127.1.0.1"), (server, "127.1.0.1"), (client, "127.1.0.2")]:
        id = shell.create(space=UDP)
        id.bind(address=address)
        id.qp()
        id.join(address="239.1.2.3")
        id.expect("MULTICAST_JOIN")
        members.append(id)
    members[2].send_to(members[0])
    members[0].leave(address="239.1.2.3")
    members[2].send_to(members[1], "again")


def test_a_membership_ends_with_the_link(ib):
    id = Shell(ib, "h2").create(space=UDP)
    id.bind(address="127.1.0.2")
    id.join(address="239.1.2.3")
    id.expect("MULTICAST_JOIN")
    ib.fault("link-down h2")
    id.expect("MULTICAST_ERROR", -errno.ENETRESET)


def test_timeouts_follow_the_option_on_roce(roce):
    server, client = Shell(roce, "h1"), Shell(roce, "h2")
    server.listen()
    for option, timeouts in [(None, (17, 17)), (10, (10, 15)), (14, (14, 16)), (18, (18, 18))]:
        active = client.create()
        if option:
            active.option(name=ACK_TIMEOUT, value=option)
        passive = establish(active.reach(), server)
        assert (active.query()["timeout"], passive.query()["timeout"]) == timeouts
        shown = roce.host("h2")["connections"][-1]
        assert (shown["timeout"], shown["retry_cnt"]) == (timeouts[0], 7)
        assert shown["seconds_to_failure"] == pytest.approx(8 * 4.096e-6 * 2 ** timeouts[0])
    table = roce.weft("status").output
    assert re.search(rf"ESTABLISHED +127.1.0.2:\d+ +127.1.0.1:{PORT} +\d+ +17 +7 +4.29 s", table)
    assert re.search(r" 10 +7 +33.6 ms", table)


def test_the_option_leaves_the_path_alone_if_late_or_on_infiniband(each_link, server, client):
    server.listen()
    active = client.resolve() if each_link.roce else client.create()
    active.option(name=ACK_TIMEOUT, value=10)
    passive = establish(active if each_link.roce else active.reach(), server)
    assert active.query()["timeout"] == 10
    assert passive.query()["timeout"] == (17 if each_link.roce else 19)
    client.create(space=UDP).option(errno.EINVAL, name=ACK_TIMEOUT, value=10)


def test_type_of_service_becomes_the_traffic_class_on_roce(roce):
    server, active = Shell(roce, "h1"), Shell(roce, "h2").create()
    server.listen()
    active.option(name=TOS, value=96)
    passive = establish(active.reach(), server)
    assert active.query()["traffic_class"] == passive.query()["traffic_class"] == 96


def test_type_of_service_chooses_the_service_level_on_infiniband(sandbox):
    fabric = sandbox.fabric("--sm", "none")
    policy = sandbox.write("qos", """
        qos-levels
            qos-level
                name: default
                sl: 0
            end-qos-level
            qos-level
                name: urgent
                sl: 3
            end-qos-level
        end-qos-levels
        qos-match-rules
            qos-match-rule
                qos-class: 96
                qos-level-name: urgent
            end-qos-match-rule
        end-qos-match-rules
    """)
    OpenSM(fabric, "h3", "--qos", qos_policy_file=policy).wait_up()
    server, client = Shell(fabric, "h1"), Shell(fabric, "h2")
    server.listen()
    for tos, level in [(0, 0), (96, 3)]:
        active = client.create()
        active.option(name=TOS, value=tos)
        passive = establish(active.reach(), server)
        assert active.query()["sl"] == passive.query()["sl"] == level


@pytest.mark.timeout(700)  # each thousand has a limit of its own
@pytest.mark.parametrize("link", ["ib", pytest.param("roce", marks=pytest.mark.exhaustive)])
def test_ten_thousand_connections_with_1024_descriptors(sandbox, link):
    fabric = sandbox.fabric("--link", link)
    command = ["prlimit", "--nofile=1024", "cm_many"]
    server = fabric.start("h1", *command, "server", "127.1.0.1", PORT, 10000)
    server.wait_for("listening")
    client = fabric.start("h2", *command, "client", "127.1.0.1", PORT, 10000)
    for count in range(1000, 10001, 1000):
        client.wait_for(f"up to {count}:")
    for count in range(9000, 0, -1000):
        client.wait_for(f"{count} are left")
    assert "closed 10000" in client.finish().output and "served 10000" in server.finish().output
    assert fabric.host("h1")["connections"] == fabric.host("h2")["connections"] == []


def test_commands_in_any_order_leave_the_daemon_sound(each_link, server, client):
    result = each_link.run("h1", "cm_random", 1, 20000 * (50 if LONG else 1))
    assert int(re.search(r"ESTABLISHED (\d+)", result.output)[1]) > 0
    assert each_link.host("h1")["connections"] == []
    server.listen()
    active = client.resolve()
    active.send_to(establish(active, server))


if LONG:
    def test_requests_that_are_never_answered(each_link, client, connection):
        leaving, connecting = connection[0], client.resolve()
        asking = client.resolve(space=UDP)
        each_link.fault("crash h1")
        asking.dial()
        connecting.dial()
        leaving.disconnect()
        asking.expect("UNREACHABLE", -errno.ETIMEDOUT, timeout=120000)
        connecting.expect("UNREACHABLE", -errno.ETIMEDOUT, timeout=120000)
        leaving.expect("DISCONNECTED", -errno.ETIMEDOUT)
        assert "h1 has crashed (ETIMEDOUT; the CM waits " in logged(each_link, "timeout")
