"""Stock OpenSM on a fabric, and the topology files of the tests."""

import re
import signal

from harness.sandbox import ROOT


def topology_file(sandbox, name):
    """A copy of tests/data/topologies/NAME.topo that the sandbox's user can read."""
    text = (ROOT / f"tests/data/topologies/{name}.topo").read_text()
    return sandbox.write(f"{name}.topo", text)


def fields(text):
    """The `Name:.....value` lines that infiniband-diags print."""
    return dict(re.findall(r"^\s*([\w ]+?):?\.{2,}(.*)$", text, re.M))


def port_of(fabric, host, number=1):
    return fabric.host(host)["ports"][number - 1]


def lid_of(fabric, host):
    return port_of(fabric, host)["lid"]


def opensm_sanitizer_options(sandbox):
    """OpenSM may free a request, on its response, before the write() of it has returned."""
    ignored = sandbox.directory / "opensm-suppressions"
    if not ignored.exists():
        sandbox.write(ignored.name, "interceptor_name:write\n")
    return {"ASAN_OPTIONS": f"detect_leaks=0:suppressions={ignored}"}


class OpenSM:
    """`settings` are those of its configuration file."""

    def __init__(self, fabric, host, *options, **settings):
        sandbox = fabric.sandbox
        name = f"opensm-{len(sandbox.processes)}"
        directory = sandbox.directory / name
        directory.mkdir()
        sandbox.give(directory)
        self._log = sandbox.write(f"{name}/log", "")
        settings = {"log_file": self._log, "force_log_flush": "TRUE", "dump_files_dir": directory,
                    "partition_config_file": directory / "partitions", **settings}
        configuration = sandbox.write(f"{name}/opensm.conf", "".join(
            f"{key} {value}\n" for key, value in settings.items()))
        variables = {"OSM_TMP_DIR": directory, "OSM_CACHE_DIR": directory,
                     **opensm_sanitizer_options(sandbox)}
        self.process = fabric.start(host, "opensm", "-F", configuration, *options, env=variables)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def errors(self):
        return [line for line in self.log.splitlines() if "ERR" in line or " 0x01 -> " in line]

    def wait_for(self, text, count=1):
        self.process.wait_until(lambda: self.log.count(text) >= count, f"{text!r} in its log")
        return self

    def wait_up(self):
        return self.wait_for("SUBNET UP")

    def stop(self):
        self.process.signal(signal.SIGTERM)
        self.process.finish()
