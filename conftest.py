pytest_plugins = [
    "tests.support.services",
    "tests.support.lab",
    "tests.support.cluster",
    "tests.support.copies",
    "tests.support.endpoint",
    "tests.support.engine",
    "tests.support.notifications",
    "tests.support.ordering",
    "tests.support.registry",
    "tests.support.stack",
    "tests.support.storage",
    "tests.support.workspaces",
]
