import pytest

from app.kube.quantities import millis, parse_quantity, units


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("100m", 100),
        ("0.1", 100),
        (".5", 500),
        ("2", 2000),
        ("1n", 1),
        ("1500u", 2),
        ("1e-3", 1),
        ("-1", -1000),
    ],
)
def test_thousandths_are_exact_and_round_up(text, expected):
    assert millis(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1k", 1000),
        ("1Ki", 1024),
        ("1.5Gi", 3 << 29),
        ("1E", 10**18),
        ("1E3", 1000),
        ("7Ei", 7 << 60),
        ("1m", 1),
        ("1e0003", 1000),
        ("0e1002", 0),
        ("1e-1002", 1),
        ("1e1002", 2**63 - 1),
        ("-1e1002", 1 - 2**63),
        ("1000Ei", 2**63 - 1),
        pytest.param("9" * 5000, 2**63 - 1, id="long number"),
        pytest.param("1e" + "9" * 5000, 2**63 - 1, id="long exponent"),
    ],
)
def test_units_are_exact_and_round_up(text, expected):
    assert units(text) == expected


@pytest.mark.parametrize("text", ["", "Gi", "1K", "1gi", "1 Gi", "1GB", "1e", "nan"])
def test_other_text_is_no_quantity(text):
    with pytest.raises(ValueError, match="not a Kubernetes quantity"):
        parse_quantity(text)
