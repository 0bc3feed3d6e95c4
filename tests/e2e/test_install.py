"""An installation works by itself, wherever it is put."""

import os
import re
import shutil
import subprocess

import pytest

from harness import ROOT, free_port

pytestmark = [pytest.mark.xdist_group("install"), pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def products(build_copy):
    """What `make install deb` makes of the files that a fresh clone has. The clone is then gone."""
    clone, products = build_copy / "clone", build_copy / "products"
    ignored = [".git", *(line.strip("/") for line in (ROOT / ".gitignore").read_text().split())]
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(*ignored))
    subprocess.run(["make", "install", "deb", f"PREFIX={products}/prefix"], cwd=clone, check=True,
                   env={"PATH": os.environ["PATH"]})
    [package] = clone.glob("build/weft_*.deb")
    shutil.move(package, products / "weft.deb")
    shutil.rmtree(clone)
    return products


@pytest.fixture(scope="module")
def installed(products):
    """A prefix that has been moved since it was installed, to a path with a space."""
    return shutil.move(products / "prefix", products / "moved here")


def test_a_build_finds_what_was_installed_after_the_last_one(tmp_path):
    """As when `make demo` comes first, and `make test` then installs Open MPI."""
    program = "tests/mpi/openmpi/collectives"

    def build_mpi_program(**variables):
        return subprocess.run(["make", f"BUILD={tmp_path}/build", f"TARGETS={program}"],
                              cwd=ROOT, env={"PATH": os.environ["PATH"], **variables},
                              capture_output=True, text=True)

    # pkg-config takes a package whose requirement is missing for missing itself.
    (tmp_path / "ompi-c.pc").write_text("Name: none\nDescription:\nVersion: 0\nRequires: missing\n")
    assert "unknown target" in build_mpi_program(PKG_CONFIG_PATH=tmp_path).stderr
    result = build_mpi_program()
    assert (tmp_path / "build" / program).exists(), result


def run_the_main_job(sandbox, prefix):
    env = {"PATH": f"{prefix}/bin:/usr/bin:/bin"}
    port = free_port()
    server = sandbox.start("weft", "run", "--", "ib_send_lat", "-p", port, env=env)
    server.wait_listening(port)
    mapped = open(f"/proc/{server.pid}/maps").read()
    assert f"{prefix}/lib/weft/libweft-preload.so" in mapped and str(ROOT) not in mapped
    client = sandbox.run("weft", "run", "--host", "h2", "--", "ib_send_lat", "-p", port, "h1",
                         env=env)
    assert re.search(r"^ 2 +1000 ", client.output, re.M)
    server.finish()
    stand_in = sandbox.run("weft", "run", "--", "sh", "-c", 'realpath "$(command -v ssh)"', env=env)
    assert stand_in.output == f"{prefix}/bin/weft\n"
    assert list(sandbox.runtime.iterdir()) == []


def test_a_moved_installation_runs_the_main_job(sandbox, installed):
    run_the_main_job(sandbox, installed)


@pytest.mark.parametrize("apparmor", ["3.0", "4.0"])
def test_the_debian_package_gives_its_profile_to_an_apparmor_that_reads_it(sandbox, products,
                                                                           apparmor):
    root = sandbox.directory / "root"
    profile = root / "etc/apparmor.d/weft"
    sandbox.run("mkdir", "-p", root / "var/lib/dpkg", profile.parent / "abi")
    sandbox.run("touch", profile.parent / "abi" / apparmor)
    dpkg = ["dpkg", f"--root={root}", "--log=/dev/null", "--force-not-root", "--force-depends",
            "--force-script-chrootless"]
    sandbox.run(*dpkg, "--install", products / "weft.deb")
    assert profile.is_symlink() == (apparmor == "4.0")
    if profile.is_symlink():
        text = (root / os.readlink(profile)[1:]).read_text()
        daemon = re.search(r"^profile \S+ /(\S+)", text, re.M)
        assert os.access(root / daemon[1], os.X_OK)
    sandbox.run(*dpkg, "--remove", "weft")
    assert not profile.is_symlink()


def test_the_debian_package_runs_the_main_job(sandbox, products):
    package = products / "weft.deb"
    depends = sandbox.run("dpkg-deb", "--field", package, "Depends").output
    assert "libev4" in depends and "libibverbs1" in depends
    assert "ldconfig" in sandbox.run("dpkg-deb", "--info", package, "triggers").output
    root = sandbox.directory / "root"
    sandbox.run("mkdir", "-p", root / "var/lib/dpkg")
    sandbox.run("dpkg", f"--root={root}", "--log=/dev/null", "--force-not-root", "--force-depends",
                "--unpack", package)
    assert list((root / "usr/share/man/man1").glob("weft-run.1*"))
    for tool in ["python3/dist-packages/pytest_weft/py.typed", "cmake/weft/weft-config.cmake",
                 "libweft-test.so"]:
        assert (root / "usr/lib" / tool).exists()
    run_the_main_job(sandbox, root / "usr")


def test_each_command_has_a_man_page_with_its_options(sandbox, installed):
    def page(name):
        result = sandbox.run("man", "--warnings", "-M", installed / "share/man", name,
                             env={"MANWIDTH": 200, "LD_PRELOAD": None})
        assert not result.errors
        return result.output

    overview = page("weft")
    assert "WEFT_RUNTIME_DIR" in overview
    for command in re.findall(r"^  ([a-z]+)  ", sandbox.run("weft", "--help").output, re.M):
        assert f"weft-{command}(1)" in overview
        text = page(f"weft-{command}")
        usage = sandbox.run("weft", command, "--help").output
        options = re.findall(r"^  (--\S+)", usage, re.M)
        assert options and all(option in text for option in options)
        lines = [" ".join(line.split()) for line in text.splitlines()]
        examples = re.findall(r"^  (\$ .*)", usage, re.M)
        assert examples and all(" ".join(example.split()) in lines for example in examples)
    for fault in ["reboot H", "mtu T", "memlock H", "after=2s"]:
        assert re.search(f"^ +{fault}", page("weft-fault"), re.M)


@pytest.mark.parametrize("line, offers", [
    ("weft do", "down doctor"),
    ("weft run --ho", "--host --hosts"),
    ("weft run --link ", "ib roce"),
    ("weft run --private --ord", "--ordering"),
    ("weft run --host ", "h1 h2 h3 h4"),
    ("weft run --fabric f1 --host ", "h1 h2"),
    ("weft down --fabric ", "f1"),
    ("weft fault c", "clear cq-overrun crash"),
    ("weft wait ", "listening active fired"),
    ("weft run -- ibv_devin", "ibv_devinfo"),
])
def test_bash_completion(sandbox, line, offers):
    sandbox.fabric("--hosts", 2)
    result = sandbox.run("bash", "-c", """
        . /usr/share/bash-completion/bash_completion; . "$1"
        COMP_LINE=$2 COMP_POINT=${#2}; read -ra COMP_WORDS <<<"$2"
        [[ $2 == *' ' ]] && COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _weft weft "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}"
    """, "bash", sandbox.write("weft.bash", (ROOT / "packaging/completion.bash").read_text()), line)
    assert set(result.output.split()) == set(offers.split())
