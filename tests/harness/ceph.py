"""Ceph over async+rdma, on a RoCE fabric with --net own."""

import uuid

CONFIGURATION = """
[global]
fsid = {fsid}
mon host = [v2:198.18.0.1:3300]
public network = 198.18.0.0/19
auth cluster required = none
auth service required = none
auth client required = none
ms type = async+rdma
ms async rdma device name = weft0
ms async rdma gid idx = 1
ms async rdma buffer size = 16384
ms async rdma send buffers = 256
ms async rdma receive buffers = 4096
ms async rdma receive queue len = 512
ms bind msgr1 = false
run dir = {home}
crash dir = {home}
log file = {home}/$name.log
mon cluster log file = {home}/cluster.log
mon data = {home}/$name
mon data avail crit = 0
osd data = {home}/$name
osd objectstore = memstore
osd heartbeat interval = 1
osd heartbeat grace = 10
osd pool default size = 3
osd pool default min size = 2
osd pool default pg autoscale mode = off
"""


def start_monitor(fabric, *options):
    """Makes a cluster in the sandbox's directory, and starts its monitor on h1."""
    sandbox, fsid = fabric.sandbox, str(uuid.uuid4())
    sandbox.write("ceph.conf", CONFIGURATION.format(fsid=fsid, home=sandbox.directory))
    sandbox.run("monmaptool", "--create", "--fsid", fsid, "--addv", "a", "[v2:198.18.0.1:3300]",
                "map")
    fabric.run("h1", "ceph-mon", "--id", "a", *options, "--mkfs", "--monmap", "map")
    return fabric.start("h1", "ceph-mon", "--id", "a", *options, "-f")
