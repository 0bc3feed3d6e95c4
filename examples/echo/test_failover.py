import pytest
from pytest_weft import Fabric


@pytest.mark.weft("--fast-timeouts")
@pytest.mark.parametrize("fault", ["power-off", "crash", "link-down"])
def test_the_client_fails_over(fabric: Fabric, fault: str) -> None:
    for host in ["h2", "h3"]:
        server = fabric.start(host, "./server")
        fabric.wait(f"listening {host}:7471", of=server)
    fabric.fault(f"{fault} h2 after=3msgs by=h2")

    client = fabric.run("h1", "./client", "-t", 2000, "h2", "h3")

    fabric.wait("fired")
    assert "h2 failed" in client.output
    assert client.output.endswith("connected to h3\n10 answers\n")
