pytest_plugins = ["pytest_weft"]
