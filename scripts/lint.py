"""Checks the files named, or the whole tree: format, static analysis, size and layering."""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import layers

BUILD = Path(os.environ["WEFT_BUILD"])
MAX_LINES = 800
# As distributions build. Many of gcc's and glibc's warnings appear only with these flags.
HARDENED = "-O2 -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3"


def list_files(names: list[str]) -> list[Path]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *names]
    listed = subprocess.check_output(command, text=True).splitlines()
    return [Path(name) for name in listed if os.path.isfile(name)]


def tree_faults(sources: list[Path]) -> list[str]:
    faults = []
    for path in sources:
        if path.read_text().count("\n") > MAX_LINES:
            faults.append(f"{path}: more than {MAX_LINES} lines")
        if path.parts[0] == "src":
            faults += layers.include_faults(path, path.read_text())
    return faults


def is_shell(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix == ".bash" or bool(re.match(rb"#!.*\b(ba)?sh\b", file.readline()))


def object_files() -> dict[Path, Path]:
    """The object file of each source that the build compiles, by the source's absolute path."""
    database = json.loads((BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): shlex.split(entry["command"]) for entry in database}
    return {source: BUILD / words[words.index("-o") + 1] for source, words in commands.items()}


def symbol_faults(files: list[Path]) -> list[str]:
    """One file can close a cycle, so this looks at all of a program if any of it is named."""
    faults = []
    for program, targets in layers.TARGETS.items():
        directory = Path("src", program)
        if not any(path.is_relative_to(directory) for path in files):
            continue
        if not passes(["ninja", "-C", str(BUILD), *targets]):
            faults.append(f"{directory}: does not build, so its symbols were not checked")
            continue
        faults += layers.symbol_faults({
            source.relative_to(Path.cwd()): output for source, output in object_files().items()
            if source.is_relative_to(directory.resolve())})
    return faults


def checks(files: list[Path]) -> list[list[str]]:
    compiled = object_files()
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
    faults += symbol_faults(files)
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
