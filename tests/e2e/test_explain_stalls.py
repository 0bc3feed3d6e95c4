"""--explain: what a program that has stalled waits for."""

import re

import pytest

from harness import ROOT
from harness.raw_client import start_client

SOURCE = (ROOT / "tests/programs/stall.c").read_text().split("\n")
# HERE is the line of stall.c that has the kind in a comment.
STALLS = {
    "destroy_cq": r"ibv_destroy_cq at HERE in stall \(pid \d+\) on h1 waits for 1 completion event"
                  r" that was read and not acknowledged: call ibv_ack_cq_events",
    "destroy_qp": r"ibv_destroy_qp at HERE .* 1 async event .* ibv_ack_async_event",
    "destroy_id": r"rdma_destroy_id at HERE .* 1 rdma_cm event .* rdma_ack_cm_event",
    "no_receive": r"SEND .* posted at HERE\) .* waits for the peer to post a receive \(rnr_retry is"
                  r" 7, which means for ever, and the peer's min_rnr_timer is 0: 655 ms between",
    "no_timeout": r"posted at HERE\) .* timeout is 0: it waits for ever\); its packets last died",
    "unpolled": r"stays full \(max_send_wr is 64\), and a post at HERE failed with ENOMEM: .* CQ"
                r" \d+ holds one",
    "unsignalled": r"stays full .* at HERE .* none of its requests has IBV_SEND_SIGNALED",
    "not_armed": r"sleeps in ibv_get_cq_event at HERE, and CQ \d+, created at rig.c:\d+, holds"
                 r" completions but is not armed",
    "never_armed": r"sleeps in ibv_get_cq_event at HERE, and CQ .*\d, is not armed",
    "unsolicited": r"at HERE, .* is armed only for solicited",
    "in_poll": r"sleeps in poll, select or epoll, and CQ .* holds completions but is not armed",
}


def place_of(kind):
    return next((f"stall.c:{n}" for n, line in enumerate(SOURCE, 1) if f"/* {kind} */" in line), "")


@pytest.mark.parametrize("options", [[], ["--no-shortcut"]])
def test_each_stall_is_told_once_and_a_plain_wait_never(sandbox, options):
    """They run side by side. The last to start is told of only after the others' next chances."""
    fabric = sandbox.fabric(*options)
    idle = fabric.start("h1", "stall", "idle", weft=["--explain"])
    unobserved = fabric.start("h1", "stall", "not_armed")
    runs = {kind: fabric.start("h1", "stall", kind, weft=["--explain"]) for kind in STALLS}
    for kind, run in runs.items():
        run.wait_for(STALLS[kind].replace("HERE", place_of(kind)))
    fabric.start("h1", "stall", "destroy_cq", weft=["--explain"]).wait_for("acknowledged")
    for kind, run in runs.items():
        assert len(re.findall("^weft: (?!IBV_)", run.errors, re.M)) == 1, kind
    assert idle.errors == unobserved.errors == ""
    assert len(fabric.events(kind="stall")) == len(STALLS) + 1


def test_the_daemon_says_when_asked_what_each_process_waits_for(ib):
    """With no option, and of a plain wait too."""
    for kind in ["idle", "destroy_id", "unpolled"]:
        ib.start("h1", "stall", kind)
    asker = start_client(ib, """
import json, time
causes = set()
while len(causes) < 3:
    time.sleep(0.02)
    link = greeted()
    send(link, JSON, b'{"request": "stalls"}')
    causes = {stall["cause"] for stall in json.loads(receive(link)[1])["stalls"]}
print(*sorted(causes))
""")
    assert asker.finish().output == "cq_empty send_queue_full unacked_event\n"
