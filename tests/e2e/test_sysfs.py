"""The adapters in sysfs: their PCI functions, and the tools that find them there."""

import os
import re
from ipaddress import ip_address
from xml.etree import ElementTree

import pytest

CLASS = "/sys/class/infiniband"
FUNCTIONS = "/sys/bus/pci/devices"


def files_in(fabric, directory):
    lines = fabric.run("h2", "sh", "-c", f"cd {directory} && grep -rI .").output.splitlines()
    return dict(line.split(":", 1) for line in lines)


def test_libc_reaches_sysfs_in_every_way(sandbox, net):
    sandbox.fabric("--net", net).run("h2", "sysfs_calls")


def test_the_machines_entries_stay_beside_the_hosts(sandbox, net):
    fabric = sandbox.fabric("--net", net, "--adapters", 2)
    machines = [name for name in os.listdir(FUNCTIONS)
                if not os.path.exists(f"{FUNCTIONS}/{name}/infiniband")]
    ours = ["fff0:00:01.0", "fff0:01:00.0", "fff0:02:01.0", "fff0:03:00.0"]
    listed = fabric.run("h2", "find", FUNCTIONS, "-xtype", "d", "-printf", "%P\n").output
    assert sorted(listed.split()) == sorted(machines + ours)
    assert {"infiniband", "mem", "net"} <= set(fabric.run("h2", "ls", "/sys/class").output.split())
    assert fabric.run("h2", "find", "/sys/class", "-name", "null").output == "/sys/class/mem/null\n"


@pytest.mark.parametrize("profile, vendor, driver", [("weft", None, "weft"),
                                                     ("connectx", "0x15b3", "mlx5_core")])
def test_sysfs_and_verbs_agree(sandbox, link, profile, vendor, driver):
    fabric = sandbox.fabric("--link", link, "--profile", profile, "--adapters", 2)
    name = fabric.host("h2")["devices"][1]["name"]
    output = fabric.run("h2", "ibv_devinfo", "-v", "-d", name).output
    verbs = dict(re.findall(r"^\s*(\w+):\s+(.*)", output, re.M))
    files, pci = files_in(fabric, f"{CLASS}/{name}"), files_in(fabric, f"{CLASS}/{name}/device")
    for key in ["fw_ver", "node_guid", "sys_image_guid", "board_id"]:
        assert files[key] == verbs[key]
    for path, key in {"hw_rev": "hw_ver", "ports/1/lid": "port_lid", "ports/1/sm_lid": "sm_lid",
                      "ports/1/lid_mask_count": "port_lmc",
                      "ports/1/cap_mask": "port_cap_flags"}.items():
        assert int(files[path], 0) == int(verbs[key], 0)
    for key in ["state", "phys_state"]:
        assert verbs[key].endswith(f"({files[f'ports/1/{key}'][0]})")
    assert files["ports/1/link_layer"] == verbs["link_layer"]
    lanes, speed = int(verbs["active_width"].split("X")[0]), float(verbs["active_speed"].split()[0])
    assert float(files["ports/1/rate"].split()[0]) == lanes * speed
    for table in ["gid", "pkey"]:
        assert sum(path.startswith(f"ports/1/{table}s/") for path in files) == int(
            verbs[f"{table}_tbl_len"])
    gids = re.findall(r"GID\[ *(\d+)\]:\s+([0-9a-f:.]+)", output)
    assert gids and all(ip_address(files[f"ports/1/gids/{i}"]) == ip_address(gid)
                        for i, gid in gids)
    assert int(pci["device"], 0) == int(verbs["vendor_part_id"])
    assert pci["vendor"] == (vendor or f"{int(verbs['vendor_id'], 0) & 0xffff:#06x}")
    assert pci["class"] == ("0x020000" if fabric.roce else "0x020700")
    assert fabric.run("h2", "readlink", "-e", f"{CLASS}/{name}/device/driver").output.endswith(
        f"/drivers/{driver}\n")


def test_hwloc_finds_each_adapter_below_its_own_bridge(sandbox, net):
    fabric = sandbox.fabric("--net", net, "--adapters", 2, "--profile", "connectx")
    machine = ElementTree.fromstring(fabric.run("h2", "lstopo-no-graphics", "--of", "xml").output)
    found = {device.get("name"): (bridge.get("pci_busid"), function.get("pci_busid"),
                                  function.get("pci_type")[:16])
             for bridge in machine.iterfind(".//object[@type='Bridge']")
             for function in bridge.iterfind("object[@type='PCIDev']")
             for device in function.iterfind("object[@type='OSDev']")}
    assert found["mlx5_0"] == ("fff0:00:01.0", "fff0:01:00.0", "0207 [15b3:1017]")
    assert found["mlx5_1"] == ("fff0:02:01.0", "fff0:03:00.0", "0207 [15b3:1017]")


def test_an_interface_has_the_resources_of_its_adapter_alone(sandbox):
    """That is how ibdev2netdev pairs them."""
    fabric = sandbox.fabric("--net", "own", "--adapters", 2)
    assert fabric.run("h2", "sh", "-c", f"""
        for adapter in {CLASS}/*; do for interface in /sys/class/net/ib*; do
            cmp -s $adapter/device/resource $interface/device/resource &&
                echo ${{adapter##*/}} ${{interface##*/}} $(cat $interface/dev_port)
        done; done""").output == "weft0 ib0 0\nweft1 ib1 0\n"


def test_a_removed_adapter_leaves_its_bus_and_returns(sandbox, net):
    fabric = sandbox.fabric("--net", net)

    def listing():
        return fabric.run("h2", "sh", "-c", f"""find {CLASS}* {FUNCTIONS} /dev/infiniband \\
            /sys/devices/pcifff0:00 | sort""").output

    before = listing()
    fabric.fault("device-remove h2")
    assert not re.search("weft0|uverbs|umad|fff0:01:00", listing())
    fabric.fault("clear")
    assert listing() == before


def test_a_file_that_is_kept_open_gives_the_present_value(sandbox, net):
    fabric = sandbox.fabric("--net", net)
    state, counter = (fabric.start("h2", "sysfs_calls", f"{CLASS}/weft0/ports/1/{name}")
                      for name in ["state", "counters/link_downed"])

    def expect(*values):
        for reader, value in zip([state, counter], values):
            reader.send("")
            reader.wait_for(re.escape(f"{value}|" * 4) + "\n\\Z")

    expect("4: ACTIVE", 0)
    fabric.fault("link-down h2")
    expect("1: DOWN", 1)
    fabric.fault("device-remove h2")
    expect("gone", "gone")
