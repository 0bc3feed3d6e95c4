"""--topology and `weft topology`. tests/unit/test_topology.c has the forms of the file."""

import pytest

from harness.subnet import topology_file


def test_a_cluster_keeps_its_names_and_lids(sandbox):
    fabric = sandbox.fabric("--topology", topology_file(sandbox, "cluster"))
    hosts = [(host["name"], [port["lid"] for port in host["ports"]])
             for host in fabric.status()["hosts"]]
    assert hosts == [("node1", [17, 18]), ("node2", [5, 0]), ("node10", [40])]


def test_a_second_port_carries_data(sandbox):
    fabric = sandbox.fabric("--topology", topology_file(sandbox, "cluster"))
    fabric.fault("link-down node1:1")
    server, client = fabric.run_pair("ibv_rc_pingpong", "-i", 2, "-c", hosts=("node1", "node1"))
    assert "LID 0x0012" in client.output and "1000 iters" in client.output


def test_printed_text_reads_back(sandbox, link):
    text = sandbox.fabric("--hosts", 40, "--link", link).weft("topology").output
    saved = sandbox.write("saved.topo", "Our cluster\r\n\r\n" + text.replace("\n", "\r\n"))
    assert sandbox.fabric("--topology", saved, "--link", link).weft("topology").output == text


def test_text_that_the_first_release_printed_gives_the_same_fabric(sandbox):
    saved = topology_file(sandbox, "printed-40-hosts")
    fabric = sandbox.fabric("--topology", saved)
    assert fabric.weft("topology").output == saved.read_text()
    assert [(host["name"], host["address"]) for host in fabric.status()["hosts"]] == [
        (f"h{number}", f"127.1.0.{number}") for number in range(1, 41)]
    assert fabric.run("h40", "ls", "/sys/class/infiniband").output == "weft0\n"
    assert sandbox.fabric("--hosts", 40).weft("topology").output == saved.read_text()


def cabling_of(sandbox, *descriptions):
    return sandbox.write("hosts.topo", 'Switch 8 "s1"\n' + "".join(
        f'Ca 1 "n{port}" # "{description}"\n[1] "s1"[{port}]\n'
        for port, description in enumerate(descriptions, 1)))


def test_a_gpu_cluster_loads_as_its_hosts(sandbox):
    cabling = cabling_of(sandbox, "gpu2 HCA-2", "gpu1 mlx5_10", "gpu2 HCA-1", "gpu1 mlx5_4",
                         *["MT4129 ConnectX7   Mellanox Technologies"] * 2)
    fabric = sandbox.fabric("--topology", cabling)
    hosts = {host["name"]: [(port["device"], port["peer"]) for port in host["ports"]]
             for host in fabric.status()["hosts"]}
    assert hosts == {"MT4129": [("weft0", "s1:5")], "MT4129-2": [("weft0", "s1:6")],
                     "gpu1": [("mlx5_4", "s1:4"), ("mlx5_10", "s1:2")],
                     "gpu2": [("weft0", "s1:3"), ("weft1", "s1:1")]}
    fabric.run_pair("ibv_rc_pingpong", "-d", "mlx5_10", "-c", "-e", "-n", 9, hosts=["gpu1"] * 2)
    assert '"s1" -- "gpu1/mlx5_10"' in fabric.weft("topology", "--dot").output


def test_a_host_takes_over_no_name_that_has_a_meaning(sandbox):
    cabling = cabling_of(sandbox, "gpu1 mlx5_0", "localhost HCA-1", "127.0.0.9 HCA-1")
    script = "import socket, sys; print(*map(socket.gethostbyname, sys.argv[1:]))"
    run = sandbox.run("weft", "run", "--topology", cabling, "--", "python3", "-c", script,
                      "localhost", "127.0.0.9", "host-localhost", "host-127-0-0-9")
    assert run.output.split() == ["127.0.0.1", "127.0.0.9", "127.1.0.3", "127.1.0.1"]


@pytest.mark.parametrize("others, default", [(["node1 HCA-1"], "node1"), ([], "Mellanox")])
def test_an_aggregation_node_is_the_default_host_only_if_there_is_no_other(sandbox, others,
                                                                           default):
    cabling = cabling_of(sandbox, *["Mellanox Technologies Aggregation Node"] * 2, *others)
    run = sandbox.run("weft", "run", "--topology", cabling, "--", "uname", "-n")
    assert run.output == f"{default}\n"


def test_a_wrong_file_is_refused_with_its_line(sandbox):
    sandbox.write("bad.topo", 'Switch 8 "s1"\n[1] "h1"[1]\n[2] "h2"[1]\n\nCa 1 "h1"\n')
    refused = sandbox.run("weft", "run", "--topology", "bad.topo", "--", "true", status=125)
    assert "bad.topo:3:" in refused.errors and 'defines "h2"' in refused.errors
    assert sandbox.running_fabrics() == []


def test_the_picture_shows_link_states(sandbox):
    cabling = sandbox.write("odd.topo", 'Switch 4 "a" # "graph"\n[1] "b"[1]\n[2] "c"[1]\n'
                            'Ca 1 "b" # "x\\"]; <b>"\nCa 1 "c" # "7.up"\n')
    fabric = sandbox.fabric("--topology", cabling)
    fabric.fault("link-down graph:2")
    assert fabric.weft("topology").output.count("(down)") == 2
    picture = sandbox.write("fabric.dot", fabric.weft("topology", "--dot").output)
    drawn = sandbox.run("dot", "-Tplain", picture).output.splitlines()
    assert sum(line.startswith("node ") for line in drawn) == 3
    assert sorted(line.split()[-1] for line in drawn if line.startswith("edge ")) == [
        "darkgreen", "red"]
