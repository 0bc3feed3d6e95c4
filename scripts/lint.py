"""Checks the files named, or the whole tree: format, static analysis, size and layering."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(os.environ["WEFT_BUILD"])
MAX_LINES = 800
# As distributions build. Many of gcc's and glibc's warnings appear only with these flags.
HARDENED = "-O2 -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3"

# Each directory of src/ may include itself and those before it.
LAYERS = ["base", "proto", "ipc", "transport", "cm", "subnet", "daemon", "cli"]
MAY_INCLUDE = {name: LAYERS[: i + 1] for i, name in enumerate(LAYERS)} | {
    "preload": ["base", "proto", "ipc", "preload"],
    "cli": [*LAYERS, "watch"],
    "watch": ["watch"],
    "sockets": ["watch", "sockets"],
}
MAY_USE_GLIB = ["base", "cm", "subnet", "daemon", "cli"]


def list_files(names: list[str]) -> list[Path]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *names]
    listed = subprocess.check_output(command, text=True).splitlines()
    return [Path(name) for name in listed if os.path.isfile(name)]


def layering_faults(path: Path) -> list[str]:
    layer = path.parts[1]
    faults = []
    for name in re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.MULTILINE):
        target = name.split("/")[0]
        if target == ".." or (target in MAY_INCLUDE and target not in MAY_INCLUDE[layer]):
            faults.append(f"{path}: {layer}/ may not include {name}")
        if target.startswith("glib") and layer not in MAY_USE_GLIB:
            faults.append(f"{path}: {layer}/ may not use GLib")
    return faults


def tree_faults(sources: list[Path]) -> list[str]:
    faults = []
    for path in sources:
        if path.read_text().count("\n") > MAX_LINES:
            faults.append(f"{path}: more than {MAX_LINES} lines")
        if path.parts[0] == "src":
            faults += layering_faults(path)
    return faults


def is_shell(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix == ".bash" or bool(re.match(rb"#!.*\b(ba)?sh\b", file.readline()))


def checks(files: list[Path]) -> list[list[str]]:
    database = json.loads((BUILD / "compile_commands.json").read_text())
    compiled = {Path(entry["file"]) for entry in database}
    python = [path for path in files if path.suffix == ".py"]
    tools = [
        (["clang-format", "--dry-run", "--Werror"], [p for p in files if p.suffix in (".c", ".h")]),
        (["flake8"], python),
        (["mypy", "--strict", "--ignore-missing-imports", "--scripts-are-modules"],
         [path for path in python if path.parts[0] != "tests"]),
        (["shellcheck"], [path for path in files if is_shell(path)]),
    ]
    tools += [(["clang-tidy", "--quiet", "-p", str(BUILD)], [path])
              for path in files if path.suffix == ".c" and path.resolve() in compiled]
    return [command + [str(path) for path in paths] for command, paths in tools if paths]


def passes(command: list[str]) -> bool:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        print(result.stdout, end="", flush=True)
    return result.returncode == 0


def builds_without_warnings(compiler: str, flags: str, *targets: str) -> bool:
    directory = f"build-lint-{compiler}"
    configure = ["cmake", "-S", ".", "-B", directory, "-G", "Ninja", "-DCMAKE_BUILD_TYPE=None",
                 f"-DCMAKE_C_COMPILER={compiler}", f"-DCMAKE_C_FLAGS=-Werror {flags}"]
    return passes(configure) and passes(["ninja", "-C", directory, *targets])


def main(names: list[str]) -> int:
    files = list_files(names)
    if not files:
        print(f"lint: no such files: {' '.join(names)}")
        return 1
    faults = tree_faults([path for path in files if path.suffix in (".c", ".h")])
    for fault in faults:
        print(fault)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, checks(files)))
    if not names:
        results += [builds_without_warnings("gcc", HARDENED, "all", "test-programs"),
                    builds_without_warnings("clang", "-O0", "all")]
    clean = all(results) and not faults
    print(f"lint: {len(files)} files, {'clean' if clean else 'FAILED'}")
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
