import pytest

from noemata.detectors.text import TextError, check, plain, render

ROW = {"name": "a b", "value": 0.0712, "none": None, "items": ["x", "y"], "map": {"k": "v"}, "big": "x" * 5000}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ (value * 100) | round(1) }}% of {{ name | urlencode }}", "7.1% of a%20b"),
        ("{{ '%.2f' | format(value) }} {{ '%d' % 3 }}", "0.07 3"),
        ("[{{ none }}] {{ none | default('-', true) }}", "[] -"),
        ("{% for item in items %}{{ loop.index }}{{ item }}{% endfor %}", "1x2y"),
        ("{% if name.startswith('a') %}{{ map.k }}{{ map.get('z', 0) }}{% endif %}", "v0"),
        ("{{ items | join(', ') | replace('x', 'z') }} {{ big | truncate(8) }}", "z, y xxxxx..."),
    ],
)
def test_it_renders(source, expected):
    assert render(check(source), ROW) == expected


@pytest.mark.parametrize("text", ["{{ 7 * 7 }}", '"}} {% raw %} \\ \n ü 😀 {#'])
def test_values_and_plain_text_are_never_code(text):
    assert render("{{ name }}", {"name": text}) == text
    assert render(check(plain(text)), {}) == text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ name", "not a valid template"),
        ("{{ name | center(9) }}", "no filter"),
        ("{% set a = 1 %}", "may hold only"),
        ("{% include 'x' %}", "may hold only"),
        ("{% for a in items %}{% for b in items %}{% endfor %}{% endfor %}", "another loop"),
        ("{{ " + "(" * 3000 + ")" * 3000 + " }}", "too deeply"),
        ("{{ a }}" * 3000, "longer than the limit"),
    ],
    ids=lambda text: text[:30],
)
def test_it_is_refused_offline(source, message):
    with pytest.raises(TextError, match=message):
        check(source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ nmae }}", "undefined"),
        ("{{ name.__class__ }}", "unsafe"),
        ("{{ name.ljust(10) }}", "unsafe"),
        ("{{ '{:9}'.format(1) }}", "unsafe"),
        ("{{ range(9) }}", "undefined"),
        ("{{ name * 10000000000 }}", "two numbers"),
        ("{{ 9 ** (9 ** 9) }}", "range"),
        ("{{ '%999999999d' % 1 }}", "width"),
        ("{{ 5 | round(999999999, 'ceil') }}", "over 100"),
        ("{{ big | replace('x', big) }}", "filters handle more"),
        ("{{ big | join(big) }}", "filters handle more"),
        ("{{ big | reverse | list | reverse | join(big) }}", "filters handle more"),
        ("{% for c in big[:900] %}{% if big | upper %}{% endif %}{% endfor %}", "filters handle more"),
        ("{% for c in big %}{% endfor %}", "loops over"),
        ("{% for c in big[:900] %}" + "{% if big.upper() %}{% endif %}" * 2 + "{% endfor %}", "it handles more"),
        ("{{ (" + "big~" * 3500 + "big) | length }}", "it handles more"),
        ("{{ [items] | sum(start=[]) }}", "only numbers"),
        ("{{ big }}{{ big }}{{ big }}{{ big }}", "output is longer"),
    ],
    ids=lambda text: text[:40],
)
def test_it_fails_before_it_runs_long(source, message):
    with pytest.raises(TextError, match=message):
        render(check(source), ROW)


def test_it_stops_in_the_middle_when_time_is_up():
    checks = iter([False] * 100 + [True])
    with pytest.raises(TextError, match="no time left"):
        render("{% for c in big[:900] %}{% endfor %}", ROW, lambda: next(checks))


def test_looking_into_a_large_value_does_not_use_all_of_it():
    row = {"map": {str(number): "x" * 100 for number in range(1000)}, "long": "y" * 5_000_000}
    source = "{% for k in map %}{{ map[k][0] }}{{ map.get(k)[0] }}{% endfor %}{{ long | truncate(5) }}"
    assert render(source, row) == "x" * 2000 + "yy..."
