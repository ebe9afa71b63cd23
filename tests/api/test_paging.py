import pytest

from app.api.paging import PAGE_BYTES, cut


@pytest.mark.parametrize(
    ("shares", "limit", "pages"),
    [
        ([], 9, [""]),
        ([0.1] * 5, 9, ["abcde"]),
        ([0.1] * 5, 2, ["ab", "cd", "e"]),
        ([0.4] * 5, 9, ["abc", "de"]),
        ([3, 3, 0.1, 3], 9, ["a", "b", "cd"]),
    ],
)
def test_pages_end_at_their_count_or_their_bytes_and_skip_nothing(shares, limit, pages):
    sizes = {name: int(share * PAGE_BYTES) for name, share in zip("abcde", shares, strict=False)}
    found, cursor = [], None
    while cursor or not found:
        page, cursor = cut(sizes, str, limit, cursor, size=sizes.get)
        found.append("".join(page))
    assert found == pages
