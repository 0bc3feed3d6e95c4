"""--explain names the line that the user wrote, and the whole of the program's name."""

import re

import pytest

PROGRAM = """
#include <netdb.h>
#include <rdma/rdma_verbs.h>

#ifdef __cplusplus
namespace store {
#endif
__attribute__((noinline)) int work(struct rdma_cm_id *id)
{
    struct ibv_qp_init_attr attr = { 0 };
    struct ibv_qp_attr change = { IBV_QPS_ERR };
    struct ibv_send_wr wr = { 0 }, *bad;
    struct ibv_wc wc;
    static char buffer[8];

    attr.qp_type = IBV_QPT_RC;
    attr.cap.max_send_wr = attr.cap.max_recv_wr = attr.cap.max_recv_sge = 1;
    if (rdma_create_qp(id, NULL, &attr)) /* create */
        return 2;
    wr.opcode = IBV_WR_SEND;
    if (!ibv_post_send(id->qp, &wr, &bad)) /* refused */
        return 2;
    if (rdma_post_recv(id, NULL, buffer, 8, rdma_reg_msgs(id, buffer, 8))) /* receive */
        return 2;
    if (ibv_destroy_cq(id->recv_cq) != EBUSY)
        return 2;
    if (system("weft fault cq-overrun h1 >/dev/null") || ibv_modify_qp(id->qp, &change, 1))
        return 2;
    return ibv_poll_cq(id->recv_cq, 1, &wc) > 1;
}
#ifdef __cplusplus
}
using store::work;
#endif

int main(void)
{
    struct addrinfo *peer;
    struct rdma_cm_id *id;

    return getaddrinfo("h2", NULL, NULL, &peer) || rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) ||
           rdma_resolve_addr(id, NULL, peer->ai_addr, 1000) || work(id);
}
"""
NAME = "a_program_with_a_long_name"


def run_built(sandbox, fabric, *compiler):
    sandbox.write("own.c", "#include <stdlib.h>" + PROGRAM)
    sandbox.run(*compiler, "-w", "own.c", "-o", NAME, "-lrdmacm", "-libverbs")
    fabric.run("h1", f"./{NAME}", weft=["--explain"])
    return fabric.weft("events").output


def place_of(mark):
    return f"own.c:{PROGRAM[:PROGRAM.index(f'/* {mark} */')].count(chr(10)) + 1}"


@pytest.mark.parametrize("compiler", ["gcc -O0", "gcc -O2", "gcc -O1 -fno-inline",
                                      "clang -O0 -xc++", "clang -O2"])
def test_the_place_is_outside_headers_and_libraries(sandbox, ib, compiler):
    log = run_built(sandbox, ib, *compiler.split(), "-g")
    assert f"ibv_post_send at {place_of('refused')} in {NAME} failed" in log
    assert f"of {NAME}, created at {place_of('create')} has overrun" in log
    assert f"first destroy the QP made at {place_of('create')}" in log
    assert f"posted at {place_of('receive')})" in log


def test_without_lines_a_function_of_cplusplus_is_demangled(sandbox, ib):
    log = run_built(sandbox, ib, "clang", "-xc++")
    assert re.search(rf"ibv_post_send at store::work\(\) in {NAME}\+0x", log)
