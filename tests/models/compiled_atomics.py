"""Reads the atomic accesses, fences and calls of src/ from clang's intermediate code."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from weak_memory import ORDERS

SOURCE = Path(__file__).resolve().parents[2] / "src"
KINDS = {"load atomic": "load", "store atomic": "store", "atomicrmw": "rmw", "cmpxchg": "rmw",
         "fence": "fence"}
VALUE = r"%(?!struct\.|union\.)([\w.-]+)"


@dataclass
class Action:
    kind: str  # as a step's, or "call"
    name: str  # of the field or variable, or of the function that is called
    order: str = None


def name_of(value, definitions):
    """A pointer's name in the source. One that has none takes that of what it was made from."""
    while re.fullmatch(r"(arrayidx|arraydecay|atomic-load|call)?\d*", value):
        if called := re.search(r"call .*?@(\w+)", definitions[value]):
            return called[1]
        if not (operand := re.search(VALUE, definitions[value])):
            break
        value = operand[1]
    return re.sub(r"\d*(\.addr)?$", "", value)


def actions_in(body):
    """In the order of the source. A function that is passed to another counts as called."""
    definitions = dict(re.findall(r"^ +%([\w.-]+) = (.*)", body, re.M))
    for line in re.findall(r"^ +(?:%[\w.-]+ = )?(.*)", body, re.M):
        if line.startswith("call "):
            yield from (Action("call", name) for name in re.findall(r"@([\w.]+)", line))
        elif (kind := re.match("|".join(KINDS), line)) and "syncscope" not in line:
            pointer = re.search(r"(?:\*|ptr) " + VALUE, line[line.find(",") + 1:]
                                if kind[0] == "store atomic" else line)
            order = re.search(r" (monotonic|acquire|release|acq_rel|seq_cst)\b", line)[1]
            yield Action(KINDS[kind[0]], pointer and name_of(pointer[1], definitions),
                         order.replace("monotonic", "relaxed"))


class Code:
    """Some files, as they are compiled for a processor that promises only what C11 does."""

    def __init__(self, files):
        glib = subprocess.check_output(["pkg-config", "--cflags", "glib-2.0"], text=True).split()
        self.functions = {}  # each one's actions, by its file and name
        self.exported = {}   # each one's file
        for file in files:
            text = subprocess.check_output(
                ["clang", "-std=gnu11", "-D_GNU_SOURCE", "-DTOTAL_STORE_ORDER=0", "-I.", *glib,
                 "-S", "-emit-llvm", "-fno-discard-value-names", "-Xclang", "-disable-llvm-passes",
                 "-o", "-", file], cwd=SOURCE, text=True)
            for linkage, name, body in re.findall(r"^define (.*?)@(\w+)\(.*?\n(.*?)^}", text,
                                                  re.M | re.S):
                self.functions[file, name] = list(actions_in(body))
                if "internal" not in linkage:
                    self.exported[name] = file

    def performs(self, file, function, action, step):
        """Whether the action is the step. See README.md for the forms of a site."""
        if step.site.endswith("()"):
            return action == Action("call", step.site[:-2])
        wanted, _, name = step.site.partition(".")
        like = Action(step.kind, name or step.location, action.order)
        return function == wanted and action == like and all(
            ORDERS[other.order] >= ORDERS[step.order] for other in self.functions[file, function]
            if (other.kind, other.name) == (like.kind, like.name))

    def steps_left(self, file, function, steps, callers=()):
        """What remains of the steps after those that a call of the function takes, in order."""
        for action in self.functions[file, function]:
            if steps and self.performs(file, function, action, steps[0]):
                steps = steps[1:]
            if steps and action.kind == "call" and action.name not in callers:
                home = file if (file, action.name) in self.functions else None
                if home := home or self.exported.get(action.name):
                    steps = self.steps_left(home, action.name, steps, (*callers, function))
        return steps
