"""Texts in the layout of `ibv_devinfo -v`, with the figures that users have published.

A figure that the source does not show is weft's own. One that is None is not printed.
"""

WEFT = {
    "max_mr_size": "0x800000000000", "max_qp": 65536, "max_qp_wr": 32768, "max_sge": 32,
    "max_sge_rd": 32, "max_cq": 65536, "max_cqe": 1048575, "max_mr": 131072, "max_pd": 65536,
    "max_qp_rd_atom": 16, "max_qp_init_rd_atom": 16, "atomic_cap": "ATOMIC_HCA (1)",
    "max_mw": 65536, "max_mcast_grp": 1024, "max_mcast_qp_attach": 256, "max_ah": 131072,
    "max_srq": 4096, "max_srq_wr": 32768, "max_srq_sge": 32,
}

ADAPTERS = {
    # Mellanox ConnectX-3, from issue 5 of claudebarthels/infinity.
    "mlx4_2": {
        "fw_ver": "2.33.5100", "vendor_id": "0x02c9", "vendor_part_id": 4099,
        "board_id": "MT_1080120023", "max_mr_size": "0xffffffffffffffff", "max_qp": 131000,
        "max_qp_wr": 16351, "device_cap_flags": "0x057e9c66", "max_sge": 32, "max_sge_rd": 30,
        "max_cq": 65408, "max_cqe": 4194303, "max_mr": 524032, "max_pd": 32764,
        "max_qp_rd_atom": 16, "max_qp_init_rd_atom": 128, "max_mw": 0, "max_mcast_grp": 8192,
        "max_mcast_qp_attach": 248, "max_ah": 2147483647, "max_srq": 65472, "max_srq_wr": 16383,
        "max_srq_sge": 31,
    },
    # A first ConnectX, from a mail of March 2009 to Open MPI's users' list.
    "mlx4_0": {
        "fw_ver": "2.3.000", "vendor_id": "0x02c9", "vendor_part_id": 25418, "hw_ver": "0xA0",
        "max_mr_size": "0xffffffffffffffff", "max_qp": 131008, "max_qp_wr": 16351,
        "device_cap_flags": "0x001c1c66", "max_sge_rd": 0, "max_mw": 0, "max_ah": 0,
    },
    # Marvell FastLinQ, from issue 5148 of openucx/ucx.
    "qedr0": {
        "fw_ver": "8.37.7.0", "vendor_id": "0x1077", "vendor_part_id": 32880,
        "max_mr_size": "0x10000000000", "max_qp": 8568, "max_qp_wr": 32767,
        "device_cap_flags": "0x00209080", "max_sge": 4, "max_sge_rd": 4, "max_cq": 17136,
        "max_cqe": 8388480, "max_mr": 131070, "max_pd": 65536, "max_qp_rd_atom": 32,
        "max_qp_init_rd_atom": 32,
        # These are from a report of the same part as an iWARP device.
        "atomic_cap": "ATOMIC_GLOB (2)", "max_mw": 0, "max_mcast_grp": 0, "max_mcast_qp_attach": 0,
        "max_ah": 8192, "max_srq": 8192, "max_srq_wr": 32767, "max_srq_sge": 0,
    },
    # Huawei, from issue 6891 of ofiwg/libfabric.
    "hrn0_0": {
        "fw_ver": "3.5.0.3", "vendor_id": "0x19e5", "vendor_part_id": 6178,
        "max_mr_size": "0xffffffffffffffff", "max_qp": 860158, "max_qp_wr": 8191,
        "device_cap_flags": "0x01321400", "max_sge": 8, "max_sge_rd": 0, "max_cq": 860160,
        "max_cqe": 65535, "max_mr": 130944, "max_pd": 131072,
    },
    # Intel E810, from a user's published notes on irdma.
    "irdma1": {
        "fw_ver": "1.54", "vendor_id": "0x8086", "vendor_part_id": 5522,
        "max_mr_size": "0x200000000000", "max_qp": 65533, "max_qp_wr": 4063,
        "device_cap_flags": "0x00229000", "max_sge": 13, "max_sge_rd": 13, "max_cq": 131069,
        "max_cqe": 1048574, "max_mr": 2097150, "max_pd": 262141, "max_qp_rd_atom": 127,
        "max_qp_init_rd_atom": 255, "atomic_cap": "ATOMIC_NONE (0)", "max_mw": 2097150,
        "max_mcast_grp": 65536, "max_mcast_qp_attach": 8, "max_srq": 0, "max_srq_wr": None,
        "max_srq_sge": None,
    },
    # Linux's Soft-RoCE, from issue 5045 of openucx/ucx.
    "rxe0": {
        "vendor_id": "0x0000", "vendor_part_id": 0, "max_mr_size": "0xffffffffffffffff",
        "max_qp": 65536, "max_qp_wr": 16384, "device_cap_flags": "0x00203c76", "max_sge": 32,
        "max_sge_rd": 32, "max_cq": 16384, "max_cqe": 32767, "max_mr": 262144, "max_pd": 32764,
    },
}


def figures(name, **changes):
    return WEFT | ADAPTERS[name] | changes


def devinfo(name, **changes):
    lines = [f"\t{key}:\t\t\t{value}\n" for key, value in figures(name, **changes).items()
             if value is not None]
    return (f"hca_id:\t{name}\n\ttransport:\t\t\tInfiniBand (0)\n{''.join(lines)}"
            "\t\tport:\t1\n\t\t\tstate:\t\t\tPORT_ACTIVE (4)\n\n")
