"""Assertions that explain themselves, as this environment has no pytest."""

from aiohttp import ClientResponseError


def expect(actual, expected):
    assert actual == expected, f"expected {expected!r}, got {actual!r}"


async def expect_refusal(call, status):
    try:
        result = await call
    except ClientResponseError as error:
        expect(error.status, status)
    else:
        raise AssertionError(f"expected {status}, got {result!r}")
