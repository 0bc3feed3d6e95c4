"""The rules for what may use what in src/, checked by includes and by object files' symbols.

Paths of sources are relative to the top of the tree, such as src/daemon/main.c.
"""

import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

# Each directory of src/ may include itself and those before it.
LAYERS = ["base", "proto", "ipc", "transport", "cm", "subnet", "profile", "proc", "daemon", "cli"]
MAY_INCLUDE = {name: LAYERS[: i + 1] for i, name in enumerate(LAYERS)} | {
    "preload": ["base", "proto", "ipc", "preload"],
    "cli": [*LAYERS, "watch"],
    "warden": ["base", "proto", "ipc", "proc", "warden"],
    "doctor": ["doctor"],
    "watch": ["watch"],
    "testing": ["testing"],
    "sockets": ["base", "watch", "sockets"],
}
MAY_USE_GLIB = ["base", "cm", "subnet", "profile", "proc", "daemon", "cli", "warden"]
NEEDS_GLIB = ("glib", "base/name.h", "base/timer_queue.h")

# The same inside a program, for includes and for calls. A name with a slash at its end stands for
# the files that are directly in that directory, and one without for one .c file and its header.
INNER_LAYERS = {
    "daemon": [
        "core/", "model/", "link/", "hosts/",
        "adapter/trace", "adapter/objects/", "adapter/memory/", "adapter/shortcut/",
        "adapter/engine/", "adapter/verbs/", "adapter/",
        "diagnose/", "fault/", "wire/", "hosts/net/",
        "ucma/", "umad/", "explore/", "sysfs/", "netlink/", "control/", "main",
    ],
    "preload": ["./", "hooks/", "objects/", "datapath/", "verbs/"],
}
# What builds each of those programs.
TARGETS = {"daemon": ["weftd"], "preload": ["weft-preload"]}

# Files that call each other in a circle must be understood together.
MAX_CYCLE = 8

# The daemon's state hangs off its fabric, so that a test can make several. These files hold what
# there is only one of in a process: its signal handlers, and its limit on descriptors.
MAY_HAVE_STATE = [Path("src/daemon/main.c"), Path("src/daemon/core/descriptors.c")]
# Constant tables that hold pointers are in .data.rel.ro, which only the loader writes.
WRITABLE_SECTION = re.compile(r"\.t?bss|\.tdata|\.data(?!\.rel\.ro)|\*COM\*")


def inner_layer(path: Path) -> int | None:
    """The file's place in its program's list, or None if the list lacks it."""
    order = INNER_LAYERS[path.parts[1]]
    inside = Path(*path.parts[2:])
    names = [str(inside.with_suffix("")), f"{inside.parent}/"]
    return next((order.index(name) for name in names if name in order), None)


def points_down(user: Path, used: Path) -> bool:
    """Whether both are in one program, and `used` comes later in its list."""
    if user.parts[1] != used.parts[1] or user.parts[1] not in INNER_LAYERS:
        return False
    first, second = inner_layer(user), inner_layer(used)
    return first is not None and second is not None and second > first


def include_faults(path: Path, text: str) -> list[str]:
    layer = path.parts[1]
    if layer not in MAY_INCLUDE or (layer in INNER_LAYERS and inner_layer(path) is None):
        return [f"{path}: is in no layer; add its directory to scripts/layers.py"]
    faults = []
    for name in re.findall(r'^#include ["<](.+)[">]', text, re.MULTILINE):
        target = name.split("/")[0]
        if ".." in name.split("/") or (target in MAY_INCLUDE and target not in MAY_INCLUDE[layer]):
            faults.append(f"{path}: {layer}/ may not include {name}")
        elif points_down(path, Path("src", name)):
            faults.append(f"{path}: may not include {name}, which is in a later layer")
        if name.startswith(NEEDS_GLIB) and layer not in MAY_USE_GLIB:
            faults.append(f"{path}: {layer}/ may not use GLib")
    return faults


@dataclass
class Symbols:
    defined: set[str] = field(default_factory=set)  # for other files to use
    used: set[str] = field(default_factory=set)  # from other files
    writable: set[str] = field(default_factory=set)


def read_symbols(object_file: Path) -> Symbols:
    symbols = Symbols()
    listing = subprocess.check_output(["nm", "--format=sysv", object_file], text=True)
    for line in listing.splitlines():
        if "|" not in line:
            continue
        name, _, kind, *_, section = (column.strip() for column in line.split("|"))
        if section == "*UND*":
            symbols.used.add(name)
        elif kind.isupper():
            symbols.defined.add(name)
        # AddressSanitizer adds a writable byte beside each global, even a constant one.
        if WRITABLE_SECTION.match(section) and not name.startswith("__odr_asan"):
            symbols.writable.add(name)
    return symbols


def cycles(uses: dict[Path, set[Path]]) -> list[list[Path]]:
    """The largest groups of files in which each reaches all the others."""
    reach = {path: set(used) for path, used in uses.items()}
    for between in reach:
        for reached in reach.values():
            if between in reached:
                reached |= reach[between]
    groups = {tuple(sorted(other for other in reached if path in reach[other]))
              for path, reached in reach.items()}
    return sorted(list(group) for group in groups if group)


def symbol_faults(object_files: dict[Path, Path]) -> list[str]:
    """Takes the object file of each source of one program."""
    symbols = {path: read_symbols(output) for path, output in sorted(object_files.items())}
    home = {name: path for path, own in symbols.items() for name in own.defined}
    faults = []
    for path, own in symbols.items():
        faults += [f"{path}: may not use {name} of {home[name]}, which is in a later layer"
                   for name in sorted(own.used & home.keys()) if points_down(path, home[name])]
        if own.writable and path.parts[1] == "daemon" and path not in MAY_HAVE_STATE:
            faults.append(f"{path}: has writable static data: {', '.join(sorted(own.writable))}")
    for cycle in cycles({path: {home[name] for name in own.used & home.keys()}
                         for path, own in symbols.items()}):
        files = " ".join(str(path) for path in cycle)
        if len({path.parent for path in cycle}) > 1:
            faults.append(f"a cycle of calls crosses directories: {files}")
        if len(cycle) > MAX_CYCLE:
            faults.append(f"a cycle of calls holds more than {MAX_CYCLE} files: {files}")
    return faults
