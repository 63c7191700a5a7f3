pytest_plugins = ["tests.support.services", "tests.support.lab"]
