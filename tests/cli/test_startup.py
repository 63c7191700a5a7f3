import resource

import pytest

from resman.cli import startup

UNLIMITED = resource.RLIM_INFINITY


@pytest.mark.parametrize(
    ("soft", "hard", "kernel_allows", "expected"),
    [
        (1024, 524_288, 524_288, 65_536),
        (1024, 4096, 4096, 4096),
        (256, UNLIMITED, 24_576, 10_240),
        (256, UNLIMITED, 256, 256),
        (100_000, 524_288, 524_288, 100_000),
    ],
)
def test_the_limit_on_open_files_rises_as_far_as_it_may(monkeypatch, soft, hard, kernel_allows, expected):
    limits = [(soft, hard)]

    def set_limit(_, wanted):
        if wanted[0] > kernel_allows:
            raise ValueError("current limit exceeds maximum limit")
        limits.append(wanted)

    monkeypatch.setattr(resource, "getrlimit", lambda _: limits[-1])
    monkeypatch.setattr(resource, "setrlimit", set_limit)
    startup.allow_many_open_files()
    assert limits[-1] == (expected, hard)
