"""Reading captures."""


def decode(sandbox, name, *fields, where=""):
    """One tuple for each packet. The payloads are the programs' own, so tshark is not to guess."""
    options = [word for field in fields for word in ["-e", field]]
    output = sandbox.run("tshark", "-r", name, "--disable-protocol", "rpcordma", "-Y", where,
                         "-T", "fields", *options).output
    return [tuple(line.split("\t")) for line in output.splitlines()]
