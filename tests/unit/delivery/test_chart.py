import re
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from noemata.evaluation.chart import LEFT, MAX_SERIES, PLOT_HEIGHT, RIGHT, TOP, WIDTH, Bound, Series, draw_chart
from noemata.support.times import DAY, MINUTE


def drawn(series, bounds=(), end=10 * MINUTE):
    return ElementTree.fromstring(draw_chart(series, bounds, start=0, end=end, title='a "<title>"'))


def spots(element):
    return [(float(left), float(top)) for left, top in re.findall(r"[ML]([^ ]+) ([0-9.]+)", element.get("d"))]


def test_values_bounds_and_spans_share_their_scales():
    points = [(0, 0), (5 * MINUTE, 50), (6 * MINUTE, None), (10 * MINUTE, 100)]
    chart = drawn([Series("a", points, [(5 * MINUTE, None)])], [Bound("above 50", 50)])
    line, middle = chart.find("*[@class='series']"), ((LEFT + WIDTH - RIGHT) / 2, TOP + PLOT_HEIGHT / 2)
    assert spots(line) == [(LEFT, TOP + PLOT_HEIGHT), middle, (WIDTH - RIGHT, TOP)]
    assert line.get("d").count("M") == 2
    assert spots(chart.find("*[@class='bound']"))[0][1] == middle[1]
    [span] = chart.find("*[@class='firing']")
    assert (float(span.get("x")), float(span.get("width"))) == (middle[0], WIDTH - RIGHT - middle[0])


def test_a_long_range_stays_small_and_keeps_its_spike():
    points = [(number * MINUTE, 100 if number == 5001 else 0) for number in range(10_080)]
    line = spots(drawn([Series("a", points)], end=7 * DAY).find("*[@class='series']"))
    assert len(line) < 2 * WIDTH
    assert min(top for _, top in line) == TOP


def test_series_that_fired_are_drawn_first():
    quiet = [Series(f"quiet {number}", [(0, 1)]) for number in range(MAX_SERIES + 2)]
    text = "".join(drawn([*quiet, Series("loud", [(0, 2)], [(0, 0)])]).itertext())
    assert "loud" in text
    assert "and 3 more" in text


@given(st.text(), st.lists(st.none() | st.floats(), max_size=4), st.floats(), st.integers(0, 3650 * DAY))
def test_any_text_and_any_numbers_give_well_formed_svg(label, values, bound, end):
    chart = drawn([Series(f"<script>{label}", list(enumerate(values)), [(0, 1)])], [Bound(label, bound)], end)
    assert not [element for element in chart.iter() if "script" in element.tag]
    assert not re.search("nan|inf", "".join(element.get("d", "") for element in chart.iter()))
