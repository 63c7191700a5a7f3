import pytest

from jobs.catalogue.amounts import Amounts, excesses, format_cpu, format_memory


def test_unset_is_not_zero():
    assert Amounts.of(None) == Amounts.of({}) == Amounts.of({"cpu": None}) == Amounts(None, None, None)
    assert Amounts.of({"cpu": 0.5, "memory_gb": 2, "nvidia_gpu": 0}) == Amounts(500, 2 * 1024**3, 0)


@pytest.mark.parametrize("key", ["cpu", "memory_gb"])
def test_shares_fit_their_decimal_sum_exactly(key):
    for hundredths in range(1, 200):
        for count in (3, 7, 10, 100):
            share, total = Amounts.of({key: hundredths / 100}), Amounts.of({key: hundredths * count / 100})
            assert not excesses(share, total, count)
            assert excesses(share, total, count + 1)


def test_amounts_read_as_people_write_them():
    assert [format_cpu(millis) for millis in (0, 1, 500, 10_000)] == ["0", "0.001", "0.5", "10"]
    sizes = (0, 512, 107374182, 3 * 1024**3 // 2, 100 * 1024**3)
    assert [format_memory(size) for size in sizes] == ["0 GiB", "512 B", "0.1 GiB", "1.5 GiB", "100 GiB"]
