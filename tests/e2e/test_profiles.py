"""--profile: the built-in ones, and files of `ibv_devinfo -v`."""

import re

import pytest

from harness import free_port
from harness.cm import run_cm_pair
from harness.devinfo import ADAPTERS, WEFT, devinfo, figures

TEXT = devinfo("qedr0")
BRIEF = TEXT[:TEXT.index("\tmax_")]
SRQ_SIZES = {"max_srq_wr", "max_srq_sge"}


def facts(output):
    """The first value of each key."""
    return dict(reversed(re.findall(r"^\s*(\w+):\s+(.*)$", output, re.M)))


def described(sandbox, profile):
    return sandbox.run("weft", "run", "--private", "--profile", profile, "--",
                       "ibv_devinfo", "-v").output


def write_bytes(sandbox, data):
    path = sandbox.write("adapter.txt", "")
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("profile, group", [("connectx", "connectx"), ("strict", "strict"),
                                            ("strict", "reported")])
def test_a_built_in_profile(sandbox, link, path, profile, group):
    fabric = sandbox.fabric("--link", link, *path, "--profile", profile)
    fabric.run("h1", "verbs_profiles", group)
    assert (fabric.counters("h1")["shortcut_messages"] > 0) == fabric.shortcut


def test_the_counts_of_strict_are_true(sandbox):
    fabric = sandbox.fabric("--profile", "strict")
    fabric.run("h1", "verbs_limits", "counts")
    fabric.run("h1", "verbs_limits", "multicast_groups")


def test_every_tool_sees_a_connectx(sandbox):
    fabric = sandbox.fabric("--profile", "ConnectX")
    device = facts(fabric.run("h2", "ibv_devinfo", "-v").output)
    assert [device[key] for key in ["hca_id", "vendor_id", "vendor_part_id", "max_sge"]] == [
        "mlx5_0", "0x02c9", "4119", "30"]
    status = fabric.run("h2", "ibstat").output
    assert "CA 'mlx5_0'" in status and "MT4119" in status and device["fw_ver"] in status
    assert '"h3 mlx5_0"' in fabric.run("h2", "ibhosts").output
    assert fabric.status()["options"]["profile"] == "connectx"


@pytest.mark.parametrize("profile", ["connectx", "strict"])
def test_stock_programs(sandbox, link, profile):
    fabric = sandbox.fabric("--link", link, "--profile", profile)
    options = ["-V", "-v", "-C", 5]
    _, client = run_cm_pair(fabric, ["rping", "-s", *options],
                            ["rping", "-c", "-a", "h1", *options])
    assert "ping data: rdma-ping-4: " in client.output
    port = free_port()
    iperf3 = ["weft", "sockets", "--require-rdma", "--", "iperf3", "-p", port]
    server = fabric.start("h1", *iperf3, "-s", "-1").wait_listening(port)
    fabric.run("h2", *iperf3, "-c", "h1", "-n", "64M")
    server.finish()
    assert 4 * fabric.counters("h2")["port_xmit_data"] > 32 << 20


@pytest.mark.parametrize("name", ADAPTERS)
def test_a_file_gives_its_names_ids_and_limits(sandbox, name):
    fabric = sandbox.fabric("--profile", sandbox.write("adapter.txt", devinfo(name)))
    device, given = facts(fabric.run("h1", "ibv_devinfo", "-v").output), figures(name)
    assert device["hca_id"] == name
    for key in {"fw_ver", "board_id"} & given.keys():
        assert device[key] == given[key]
    if given["vendor_part_id"]:
        assert (device["vendor_id"], int(device["vendor_part_id"])) == (
            given["vendor_id"], given["vendor_part_id"])
    for key in ["max_sge_rd", "max_srq_sge"]:
        given[key] = given[key] or given["max_sge"]
    given["max_ah"] = given["max_ah"] or WEFT["max_ah"]
    for key in WEFT.keys() - {"atomic_cap"} - (set() if given["max_srq"] else SRQ_SIZES):
        assert int(device[key], 0) == min(int(str(given[key]), 0), int(str(WEFT[key]), 0)), key
    assert not int(device["device_cap_flags"], 0) & ~int(given["device_cap_flags"], 0)
    fabric.run("h1", "verbs_profiles", "reported")


def test_soft_roces_vendor_is_no_empty_pci_slot(sandbox):
    text = devinfo("rxe0", vendor_id="0xffffff")
    fabric = sandbox.fabric("--profile", sandbox.write("adapter.txt", text))
    assert facts(fabric.run("h1", "ibv_devinfo").output)["vendor_id"] == "0xffffff"
    assert fabric.run("h1", "cat", "/sys/class/infiniband/rxe0/device/vendor").output == "0x1b36\n"


def test_a_file_takes_away_features(sandbox, path):
    text = devinfo("qedr0", atomic_cap="ATOMIC_NONE (0)", max_srq=0, max_mw=0, max_sge_rd=1)
    fabric = sandbox.fabric(*path, "--profile", sandbox.write("adapter.txt", text))
    device = facts(fabric.run("h1", "ibv_devinfo", "-v").output)
    assert (device["atomic_cap"], device["max_srq"]) == ("ATOMIC_NONE (0)", "0")
    fabric.run("h1", "verbs_profiles", "reported")


@pytest.mark.parametrize("profile", ["weft", "connectx", "strict"])
def test_what_ibv_devinfo_prints_is_read_back(sandbox, profile):
    printed = described(sandbox, profile)
    assert described(sandbox, sandbox.write("adapter.txt", printed)) == printed


PASTED = {
    "prompt": f"[me@node7 ~]$ ibv_devinfo -v\n{TEXT}[me@node7 ~]$ ".encode(),
    "title": f"Our adapter: bought in May\n\n```\n{TEXT}```\n".encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "utf16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "spaces": TEXT.expandtabs().replace("\n", "  \n\n").encode(),
    "web": TEXT.replace("\t", "\u00a0 ").encode(),
    "mail": re.sub("(?m)^", "> > ", TEXT).encode(),
    "capitals": re.sub(r"(?m)^\s*\w+:", lambda key: key[0].upper(), TEXT).encode(),
    "latin1": b"r\xe9seau\n" + TEXT.encode(),
    "twice": 2 * TEXT.encode(),
    "notes": TEXT.replace("\n", " # note this: 12\n").encode(),
    "also brief": f"$ ibv_devinfo\n{BRIEF}$ ibv_devinfo -v\n{TEXT}{BRIEF}".encode(),
    "no transport": re.sub(".*transport.*\n", "", TEXT).encode(),
    "vendor's lines": TEXT.replace("\tmax_mw", "\tdevice_cap_exp_flags:\t0x5000401600000000\n"
                                   "\tlog max atomic inline\t3\n\tmax_size:\t0x0\n"
                                   "\tdc_odp_caps:\n\t\tSUPPORT_SEND\n\tmax_mw").encode(),
}


def test_a_file_reads_the_same_however_it_was_pasted(sandbox):
    fabric = sandbox.fabric("--profile", sandbox.write("clean.txt", TEXT))
    for data in PASTED.values():
        fabric.run("h1", "true", weft=["--profile", write_bytes(sandbox, data)])
    for other in ["weft", write_bytes(sandbox, devinfo("qedr0", max_sge=3).encode())]:
        assert "--profile" in fabric.run("h1", "true", weft=["--profile", other], status=125).errors


def test_several_devices_give_the_least_of_each_limit(sandbox):
    device = facts(described(sandbox, sandbox.write("both", devinfo("hrn0_0") + TEXT)))
    assert [device[key] for key in ["hca_id", "vendor_id", "max_qp_wr", "max_sge"]] == [
        "hrn0_0", "0x19e5", "8191", "4"]


@pytest.mark.parametrize("text, error", [
    ("", ": there is no hca_id"),
    ("\0\1", ": this is no text"),
    ("$ ibv_devinfo\n" + BRIEF, ":2: qedr0 has no max_mr_size; .* with the -v"),
    (BRIEF + devinfo("rxe0"), ":1: qedr0 has no max_mr_size"),
    (TEXT[:TEXT.index("\tmax_srq_sge:")], ":1: qedr0 has no max_srq_sge"),
    (TEXT[:TEXT.index("\tmax_srq:")], ":1: qedr0 has no max_srq"),
    (devinfo("qedr0", max_qp="many"), ":4: max_qp must be a number"),
    (devinfo("qedr0", max_qp=0), ":4: max_qp is 0"),
    (devinfo("qedr0", fw_ver="\x1b[2J"), r":\d+: fw_ver must be printable"),
    (TEXT.replace("qedr0", "../../x"), ":1: hca_id must start with"),
    (TEXT.replace("InfiniBand (0)", "iWARP (1)"), ":2: qedr0 is neither an InfiniBand nor a RoCE"),
    (TEXT * 2000, ": a profile file may have at most 1 MiB"),
], ids=["empty", "binary", "brief", "one-brief", "head", "cut", "word", "zero", "escape", "path",
        "iwarp", "huge"])
def test_a_bad_file_is_refused_with_its_line_and_the_cause(sandbox, text, error):
    path = sandbox.write("adapter.txt", text)
    result = sandbox.run("weft", "run", "--private", "--profile", path, "--", "true", status=125)
    assert re.match(f"weft: {re.escape(str(path))}{error}", result.errors)


def test_an_unknown_profile_is_refused(sandbox):
    result = sandbox.run("weft", "run", "--profile", "mlx5", "--", "true", status=125)
    assert "give weft, connectx, strict, or a file" in result.errors
