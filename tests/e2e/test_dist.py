"""weft runs on other systems than the one that builds it: by the tarball, the .deb and the source.

The exhaustive tests fetch those systems once, into $WEFT_TEST_ROOTS.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT, SANITIZED, Sandbox
from harness.sandbox import NOBODY

pytestmark = [pytest.mark.xdist_group("dist"),
              pytest.mark.skipif(bool(SANITIZED), reason="no sanitizer is shipped")]

OLDEST_GLIBC = (2, 28)
OLDEST_GLIB_MINOR = 66
RELEASES = {11: "bullseye", 12: "bookworm", 13: "trixie"}
ROOTS = Path(os.environ.get("WEFT_TEST_ROOTS", Path.home() / ".cache/weft/roots"))
SHIMS = ROOT / "src/base/shims"
MAIN_JOB = ROOT / "tests/data/main-job"
SLOW = 3000  # seconds, for what fetches, builds or emulates


def slow(test):
    return pytest.mark.exhaustive(pytest.mark.timeout(SLOW)(test))


def output(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def binaries(prefix):
    return [path for part in ["bin", "lib", "libexec"] for path in (prefix / part).rglob("*")
            if path.is_file() and not path.is_symlink() and path.read_bytes()[:4] == b"\x7fELF"]


def glibc_symbols(*files):
    """Each symbol of glibc's that the files define or cannot do without, with its version."""
    listing = re.sub(r" WEAK .* UND .*", "", output("readelf", "--dyn-syms", "--wide", *files))
    return [(name, tuple(map(int, version.split("."))))
            for name, version in re.findall(r"(\w+)@@?GLIBC_([\d.]+)", listing)]


def words(*files):
    return {word for path in files for word in re.findall(r"\w+", path.read_text())}


def test_what_is_newer_than_the_oldest_glibc_has_a_shim():
    """A function that has only moved or changed keeps its old version in a newer glibc."""
    glibc = re.findall(r"/\S*/(?:libc\.so|libm\.so|ld-linux)\S*",
                       output("ldd", BUILD / "bin/weft"))
    old = {name for name, version in glibc_symbols(*glibc) if version <= OLDEST_GLIBC}
    # Headers choose these names: the old ones for __xstat() and its like, the new for strtol().
    old |= {"stat", "lstat", "fstat", "fstatat"} | {f"__isoc23_{name}" for name in old}
    newer = {name for name, version in glibc_symbols(*binaries(BUILD))
             if version > OLDEST_GLIBC} - old
    shims = re.sub(r"/\* Only hooked. \*/.*?#endif", "",
                   "".join(path.read_text() for path in SHIMS.rglob("*.h")), flags=re.S)
    assert "pidfd_open" in newer
    assert newer - set(re.findall(r"\w+", shims)) == set()


def test_what_is_newer_than_the_oldest_glib_has_a_shim():
    headers = Path(output("pkg-config", "--variable=includedir", "glib-2.0").strip(), "glib-2.0")
    newer = {name for path in headers.glob("glib/*.h") for minor, name in re.findall(
        r"^GLIB_AVAILABLE_\w*IN_2_(\d+)[^;(]*?(\w+)\s*\(", path.read_text(), re.M)
        if int(minor) > OLDEST_GLIB_MINOR}
    used = newer & words(*(ROOT / "src").rglob("*.[ch]"))
    assert "g_memdup2" in used
    assert used - words(SHIMS / "glib/glib.h") == set()


def test_without_apt_make_names_what_is_missing(tmp_path):
    for name in ["awk", "cc", "cmake", "dirname", "make", "pkg-config", "sed", "sort", "uname"]:
        (tmp_path / name).symlink_to(shutil.which(name))
    (tmp_path / "ev.h").write_text("#include <no-such-header.h>\n")

    def check(**variables):
        result = subprocess.run(["make", "packages-build"], cwd=ROOT, text=True,
                                capture_output=True, env={"PATH": str(tmp_path), **variables})
        return result.returncode, re.findall(r"^  (\S+) +\((\S+) on Debian", result.stderr, re.M)

    assert check(CFLAGS=f"-I{tmp_path}", PKG_CONFIG_LIBDIR=tmp_path) == (2, [
        ("ev.h", "libev-dev"), ("glib-2.0.pc", "libglib2.0-dev"), ("ninja", "ninja-build")])
    (tmp_path / "ninja").symlink_to(shutil.which("ninja"))
    assert check() == (0, [])


def test_a_package_is_not_missing_if_another_provides_it(tmp_path):
    """As librdmacm1 on Debian 13 and Ubuntu 24.04."""
    query = tmp_path / "dpkg-query"
    query.write_text(f'#!/bin/sh\nexec {shutil.which("dpkg-query")} --admindir {tmp_path} "$@"\n')
    query.chmod(0o755)
    (tmp_path / "apt-get").symlink_to(shutil.which("false"))
    (tmp_path / "status").write_text(
        "Package: renamed\nStatus: install ok installed\nVersion: 1\nArchitecture: all\n"
        "Provides: libibumad3, libibverbs1 (= 1), librdmacm1 (= 1)\n")
    assert output(ROOT / "scripts/install-packages", "run",
                  env={"PATH": f"{tmp_path}:/usr/bin:/bin"}) == ""


def make(*arguments):
    """Without the variables by which the make that runs the tests would steer this one."""
    environment = {name: value for name, value in os.environ.items() if "MAKE" not in name
                   or name.startswith("CMAKE")}
    return output("make", f"BUILD={BUILD}", *arguments, cwd=ROOT, env=environment)


class Dist:
    """`make dist` for one architecture."""

    def __init__(self, architecture):
        self.tarball = Path(make("dist", f"ARCH={architecture}").split("\n")[-2])
        self.build = self.tarball.parent

    def unpack(self, directory):
        directory.mkdir(exist_ok=True)
        output("tar", "-xf", self.tarball, "--strip-components=1", "-C", directory)
        return directory

    def add(self, *targets):
        """Builds test programs against the same glibc."""
        output("ninja", "-C", self.build, *targets)
        return [self.build / target for target in targets]


@pytest.fixture(scope="module")
def x86_64():
    return Dist("x86_64")


@pytest.fixture(scope="module")
def aarch64():
    return Dist("aarch64")


@slow
@pytest.mark.parametrize("architecture", ["x86_64", "aarch64"])
def test_the_tarball_is_whole_and_needs_only_an_old_glibc_and_rdma_core(request, tmp_path,
                                                                        architecture):
    def files(prefix):
        return {str(path.relative_to(prefix)) for path in prefix.rglob("*")}

    def exports(prefix, name):
        listing = output("nm", "-D", "--defined-only", prefix / "lib/weft" / name)
        return set(re.findall(r" T (\w+)", listing)) - {"_init", "_fini"}

    prefix = request.getfixturevalue(architecture).unpack(tmp_path / "unpacked")
    output("cmake", "--install", BUILD, "--prefix", tmp_path / "installed")
    assert files(tmp_path / "installed") <= files(prefix)
    for name in ["libweft-preload.so", "libweft-sockets.so"]:
        assert exports(prefix, name) == exports(tmp_path / "installed", name)
    named = re.findall(r"GLIBC_(\d+)\.(\d+)", output("readelf", "-V", *binaries(prefix)))
    assert max(tuple(map(int, version)) for version in named) <= OLDEST_GLIBC
    needed = re.findall(r"\(NEEDED\).*\[(.*)]", output("readelf", "-d", *binaries(prefix)))
    foreign = {name.split(".")[0] for name in needed if not list(prefix.rglob(name))}
    assert foreign <= {"libibverbs", "librdmacm", "libc", "libdl", "libm", "libpthread", "librt",
                       "ld-linux-x86-64", "ld-linux-aarch64"}
    notices = prefix / "share/doc/weft/licences"
    assert "GNU" in (notices / "libglib2.0-0").read_text()
    assert (notices / "common-licenses/LGPL-2.1").exists()


def fresh_root(release):
    """A minimal Debian with the two stock programs. No test writes to it."""
    if os.getuid():
        pytest.skip("only root can make one")
    root, unfinished = ROOTS / f"debian{release}", ROOTS / "unfinished"
    if not root.exists():
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        output("debootstrap", "--variant=minbase", "--include=rdmacm-utils,perftest",
               RELEASES[release], unfinished, output(ROOT / "scripts/debian-mirror").strip())
        unfinished.rename(root)
    return root


def enter(root, script, *options):
    """As root. The script has `as_user`, and whatever the options of bwrap put in /mnt."""
    prelude = f"as_user() {{ setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups \"$@\"; }}"
    result = subprocess.run(list(map(str, [
        "bwrap", *root, "--proc", "/proc", "--dev", "/dev", "--ro-bind", "/sys", "/sys",
        "--perms", 1777, "--tmpfs", "/dev/shm", "--perms", 1777, "--tmpfs", "/tmp",
        "--perms", 755, "--tmpfs", "/mnt", "--ro-bind", MAIN_JOB, "/mnt/main-job",
        "--chdir", "/tmp", "--unshare-pid", "--die-with-parent", "--cap-add", "ALL", *options,
        "sh", "-ec", f"{prelude}\n{script}"])), env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0, result.stdout[-5000:]
    return result.stdout


def check_main_job(text):
    assert text.count("ping data: rdma-ping-") == 3, text
    assert re.search(r"^ 2 +1000 ", text, re.M) and re.search(r"^ 65536 +100 ", text, re.M), text


def with_oldest_glibc(root, dist):
    """The options that put the sysroot's glibc in the place of Debian 11's."""
    for new in (root / "lib/x86_64-linux-gnu").glob("*-2.31.so"):
        old = dist.build / "sysroot/glibc/lib64" / new.name.replace("2.31", "2.28")
        # perftest itself needs a newer libm, which gets on with the rest.
        if old.exists() and not new.name.startswith("libm-"):
            yield from ["--ro-bind", old, Path("/", new.relative_to(root))]


@slow
@pytest.mark.parametrize("release, glibc", [(11, "2.28"), (11, "2.31"), (12, "2.36"), (13, "2.41")])
def test_a_user_unpacks_the_tarball_in_a_fresh_root(x86_64, release, glibc):
    root = fresh_root(release)
    programs = x86_64.add(*(f"tests/programs/{name}"
                            for name in ["planted", "sysfs_calls", "spawn"]))
    cmocka = x86_64.build / "sysroot/debian/usr/lib/x86_64-linux-gnu/libcmocka.so.0"
    given = [word for path in [*programs, cmocka]
             for word in ["--ro-bind", path, f"/mnt/{path.name}"]]
    text = enter(["--ro-bind", root, "/"], """
        getconf GNU_LIBC_VERSION
        as_user tar -xf /mnt/weft.tar.gz
        as_user mv weft-* 'moved here'
        export PATH="$PWD/moved here/bin:/mnt:$PATH" LD_BIND_NOW=1
        as_user main-job
        as_user weft run -- sh -c 'stat /dev/infiniband/rdma_cm && realpath /sys/class/infiniband'
        as_user weft run --private --host h2 -- env LD_LIBRARY_PATH=/mnt sysfs_calls
        as_user weft sockets -- perl -e 'exit(syscall(436, 100, 200, 0) != 0)' # close_range
        # glibc's oldest posix_spawn() would give this file to the shell.
        echo exit >text; chmod +x text
        as_user weft sockets -- spawn ./text
        as_user weft watch --help
        as_user weft explore --json report.json --only cq-overrun -- sh -c 'planted buggy &
            weft wait listening h1:7471 && weft run --host h2 -- planted buggy h1; wait $!' || true
        echo REPORT
        cat report.json
        """, "--unshare-net", "--ro-bind", x86_64.tarball, "/mnt/weft.tar.gz",
                 *given, *(with_oldest_glibc(root, x86_64) if glibc == "2.28" else []))
    assert text.startswith(f"glibc {glibc}\n")
    check_main_job(text)
    assert "\n/sys/class/infiniband\n" in text and "\nExec format error\n" in text
    findings = json.loads(text.split("REPORT")[1])["findings"]
    assert findings, text
    for finding in findings:
        assert re.fullmatch(r"planted\.c:\d+", finding["place"]) and finding["reproduced"] == "3/3"


@slow
def test_the_tarball_takes_every_way_into_memory_under_a_new_glibc(x86_64, build_copy):
    build = x86_64.unpack(build_copy / "tarball")
    (build / "tests").symlink_to(build_copy / "tests")
    sandbox = Sandbox(build)
    try:
        fabric = sandbox.fabric()
        assert os.readlink(f"/proc/{fabric.pid}/exe") == str(build / "libexec/weft/weftd")
        fabric.run("h1", "verbs_ways", "all")
        fabric.run("h1", "without_tracing", "verbs_ways", "no-pid")
    finally:
        sandbox.close()


@pytest.fixture
def scratch_root(tmp_path):
    """Gives the options for a copy of a fresh root, in which apt works."""
    def copy(release):
        root, archives = tmp_path / "root", ROOTS / f"archives/{release}"
        output("cp", "-a", fresh_root(release), root)
        for name in ["hosts", "resolv.conf"]:
            shutil.copy(f"/etc/{name}", root / "etc")
        (root / "etc/dpkg/dpkg.cfg.d/scratch").write_text("force-unsafe-io\n")
        archives.mkdir(parents=True, exist_ok=True)
        return ["--bind", root, "/", "--bind", archives, "/var/cache/apt/archives"]
    yield copy
    shutil.rmtree(tmp_path / "root", ignore_errors=True)


APT_INSTALL = "apt-get -qq update; DEBIAN_FRONTEND=noninteractive apt-get -qqy install" \
    " --no-install-recommends"


@slow
@pytest.mark.parametrize("release", [11, 13])
def test_an_install_from_a_git_url_builds_without_a_warning(scratch_root, tmp_path, release):
    """Of the last commit. Debian 12 has its turn in the next test."""
    output("git", "clone", "--quiet", "--bare", "--no-local", ROOT, tmp_path / "weft.git")
    check_main_job(enter(scratch_root(release), f"""
        {APT_INSTALL} git make
        git clone file:///mnt/weft.git
        CFLAGS=-Werror make -C weft install
        rm -r weft
        as_user env PATH=/usr/local/bin:$PATH /mnt/main-job
        """, "--ro-bind", tmp_path / "weft.git", "/mnt/weft.git"))


@slow
def test_apt_installs_the_debian_package_in_a_fresh_root(scratch_root):
    release = int(Path("/etc/debian_version").read_text().split(".")[0])
    package = re.search(r"package: (\S+\.deb) generated", make("deb"))[1]
    check_main_job(enter(scratch_root(release),
                         f"{APT_INSTALL} /mnt/weft.deb; as_user /mnt/main-job",
                         "--ro-bind", package, "/mnt/weft.deb"))


def in_arm_guest(script, *paths):
    text = output(ROOT / "tests/harness/arm-guest", ROOTS / "arm64", *paths, "--",
                  "sh", "-ec", f"test $(getconf PAGESIZE) = 16384\n{script}")
    assert re.search(r"^status 0$", text, re.M), text[-20000:]
    return text


@slow
def test_the_aarch64_tarball_runs_the_main_job_under_qemu(aarch64):
    check_main_job(in_arm_guest(f"""
        busybox tar -xzf {aarch64.tarball} -C /tmp
        PATH=$(echo /tmp/weft-*/bin):$PATH
        setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups {MAIN_JOB}
        """, aarch64.tarball, MAIN_JOB))


# What depends on the architecture or on the size of a page, and is quick enough to emulate.
CORE = {
    "tests/unit/test_units.py": [
        f"test_unit[test_{name}]" for name in ["frame", "maps", "mailboxes", "transport", "cm"]],
    "tests/e2e/test_verbs.py": [
        *(f"test_verbs[ib-{path}-{group}]" for path in ["shortcut", "engine"]
          for group in ["rc_errors", "queues", "unreliable", "memory", "xrc"]),
        "test_a_send_that_has_completed_has_landed[roce-shortcut]",
        "test_both_paths_do_the_same[1]"],
    "tests/e2e/test_ways.py": [
        "test_each_way_gives_the_same_results[ib-shortcut]",
        "test_the_mem_fd_serves_where_the_kernel_refuses_the_pid"],
    "tests/e2e/test_hooks.py": ["test_libc_gives_paths_as_sysfs_would",
                                "test_dlopen_users_get_our_verbs_and_the_stock_rest"],
    "tests/e2e/test_explore.py": ["test_a_fault_in_the_traffic_finds_its_bug[cq-overrun]"],
}
CORE_PROGRAMS = [
    *(f"tests/unit/{test[10:-1]}" for test in CORE["tests/unit/test_units.py"]),
    *(f"tests/programs/verbs_{name}" for name in [
        "rc_errors", "queues", "unreliable", "memory", "xrc", "landing", "random", "ways"]),
    "tests/programs/without_tracing", "tests/programs/planted"]


@slow
def test_the_core_of_the_suite_passes_on_aarch64_under_qemu(aarch64):
    tests = [f"{file}::{test}" for file, names in CORE.items() for test in names]
    parts = [aarch64.build / name for name in ["CMakeCache.txt", "bin", "lib", "libexec"]]
    sources = [ROOT / name for name in ["pytest.ini", "src/testing", "tests"]]
    # The emulator is some thirty times as slow, so the guest's copy of the plugin waits longer.
    text = in_arm_guest(f"""
        cd {ROOT}
        sed -i 's/^PATIENCE = .*/PATIENCE = 600/' src/testing/pytest_weft/process.py
        export WEFT_BUILD={aarch64.build} LD_LIBRARY_PATH={aarch64.build}/lib/weft/bundled
        pytest-3 --timeout 900 {shlex.join(tests)}
        """, *parts, *sources, *aarch64.add(*CORE_PROGRAMS))
    assert f"{len(tests)} passed, 0 failed" in text
