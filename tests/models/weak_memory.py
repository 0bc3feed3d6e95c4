"""Decides whether an execution of a few threads can happen, under C11 and on x86.

An execution is a list of threads, each a list of steps, with the value that every read finds. Each
location starts as 0, and no value is written to it twice, so a read names the write that it saw.

C11 here is the model of Lahav, Vafeiadis, Kang, Hur and Dreyer, "Repairing sequential consistency
in C/C++11" (2017), with their names for the relations. Two rules that only forbid more are left
out, as they are in C++20: the one against load buffering, and a release sequence's going on
through its own thread's stores. A relation is a set of pairs of steps.
"""

from dataclasses import dataclass
from itertools import chain, combinations, permutations, product

ORDERS = {
    "relaxed": set(),
    "acquire": {"acquire"},
    "release": {"release"},
    "acq_rel": {"acquire", "release"},
    "seq_cst": {"acquire", "release", "seq_cst"},
}


@dataclass(eq=False)
class Step:
    kind: str  # load, store, rmw or fence
    order: str
    location: str = None
    reads: int = None
    writes: int = None
    site: str = None


def weaker_orders(step):
    """The orders that are just below the step's. A relaxed fence is none at all."""
    if step.order == "seq_cst":
        return [{"load": "acquire", "store": "release"}.get(step.kind, "acq_rel")]
    return {"acq_rel": ["acquire", "release"], "relaxed": []}.get(step.order, ["relaxed"])


def then(first, *others):
    for other in others:
        first = {(a, d) for a, b in first for c, d in other if b is c}
    return first


def closure(relation):
    while (more := relation | then(relation, relation)) != relation:
        relation = more
    return relation


def is_irreflexive(relation):
    return all(a is not b for a, b in relation)


def candidates(threads):
    """Yields program order, reads-from, modification order and reads-before, in every way."""
    steps = list(chain(*threads))
    sb = {pair for thread in threads for pair in combinations(thread, 2)}
    first = {step.location: Step("store", "relaxed", step.location, writes=0)
             for step in steps if step.location}
    writes = [step for step in steps if step.writes is not None]
    written = {(step.location, step.writes): step for step in [*first.values(), *writes]}
    assert len(written) == len(first) + len(writes), "a value is written twice"
    rf = {(written[step.location, step.reads], step) for step in steps if step.reads is not None}
    for orders in product(*(permutations(w for w in writes if w.location == location)
                            for location in first)):
        mo = {pair for start, order in zip(first.values(), orders)
              for pair in combinations((start, *order), 2)}
        yield sb, rf, mo, {(a, b) for a, b in then({(r, w) for w, r in rf}, mo) if a is not b}


def c11_allows(threads):
    def only(test):
        return {(step, step) for step in chain(*threads) if test(step)}

    same = only(lambda step: True)
    fence, rmw = only(lambda step: step.kind == "fence"), only(lambda step: step.kind == "rmw")
    release, acquire, sc = (only(lambda step: name in ORDERS[step.order])
                            for name in ("release", "acquire", "seq_cst"))
    sc_fence = sc & fence
    for sb, rf, mo, rb in candidates(threads):
        sw = then(release, same | then(fence, sb), same | closure(then(rf, rmw)), rf,
                  same | then(sb, fence), acquire)
        hb, eco = closure(sb | sw), closure(rf | mo | rb)
        hb_here = {(a, b) for a, b in hb if a.location and a.location == b.location}
        sb_elsewhere = sb - hb_here
        scb = sb | then(sb_elsewhere, hb, sb_elsewhere) | hb_here | mo | rb
        psc = (then(sc | then(sc_fence, hb), scb, sc | then(hb, sc_fence))
               | then(sc_fence, hb | then(hb, eco, hb), sc_fence))
        if is_irreflexive(hb | eco | then(hb, eco) | closure(psc)):
            return True
    return False


def x86_allows(threads):
    """Only a store can be passed, by a later load, and not if it is seq_cst or a fence follows."""
    threads = [[step for step in thread if step.kind != "fence" or step.order == "seq_cst"]
               for thread in threads]
    for sb, rf, mo, rb in candidates(threads):
        kept = {(a, b) for a, b in sb
                if (a.kind, b.kind) != ("store", "load") or a.order == "seq_cst"}
        here = {(a, b) for a, b in sb if a.location and a.location == b.location}
        if is_irreflexive(closure(here | rf | mo | rb) | closure(kept | (rf - sb) | mo | rb)):
            return True
    return False
