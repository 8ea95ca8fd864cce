import pytest

from shared.sizes import readable_size


@pytest.mark.parametrize(
    ("size", "words"),
    [(1000, "1,000 bytes"), (20_971_520, "20 MiB"), (1_000_000, "976.5 KiB"), (2**30 - 1, "1023.9 MiB")],
)
def test_a_size_is_worded_in_its_unit_and_never_rounded_up(size, words):
    assert readable_size(size) == words
