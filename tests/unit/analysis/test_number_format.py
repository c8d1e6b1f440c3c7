import pytest

from jaxrl.analysis.number_format import infer_number_format


@pytest.mark.parametrize(
    ("text", "other_cell", "expected"),
    [
        ("5.154", "7", 5.154),
        ("5.154", "43.8", 5.154),
        ("5.154", "43,8", 5154),
        ("5,154", "43.8", 5154),
        ("5,154", "43,8", 5.154),
        ("5,154", "1,000,000", 5154),
        ("0,154", "7", 0.154),
        ("17,016.5", "7", 17016.5),
        ("17.016,5", "7", 17016.5),
        ("17\N{NO-BREAK SPACE}016,5", "7", 17016.5),
        ("\N{MINUS SIGN}2,5E+01", "7", -25),
    ],
)
def test_other_cells_decide_the_decimal_mark(text, other_cell, expected):
    assert infer_number_format([text, other_cell]).parse_number(text) == expected


@pytest.mark.parametrize("cells", [["5,154"], ["5.154", "1,5", "1.5"]])
def test_number_with_two_readings_is_refused(cells):
    with pytest.raises(ValueError, match="ambiguous"):
        infer_number_format(cells).parse_number(cells[0])


@pytest.mark.parametrize("text", ["nan", "-inf", "1e999", "1.2.3", "1,2.5", "12 ± 3", "80%"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="not a finite number"):
        infer_number_format([text]).parse_number(text)


@pytest.mark.parametrize("text", ["250000", "250.000", "250,000", "250_000", "2.5e5", "250000.0"])
def test_count_has_no_fraction(text):
    assert infer_number_format([text]).parse_count(text) == 250_000
