"""Names that steps read, and that records or `streams` can't give."""

import pytest

import streamgpu as sg

WINDOW = {"window": {"column": "celsius", "rows": 1}}


@pytest.mark.parametrize("count", [1, 500])
@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ([{"alert": "celcius > 1"}], "'celcius' as null, since no record has had it; did you"),
        ([{"filter": "sight == 'lab'"}], "'sight' as null"),
        ([{"ewma": 0.5}], "'data' as null"),
        ([WINDOW, {"alert": "celsius_avg > 1"}], "'celsius_avg' as null, since no record from"),
    ],
)
def test_a_field_that_no_record_has_is_logged_once(steps, said, count, caplog):
    with sg.Pipeline(steps=steps).open(device="cpu") as run:
        for _ in range(count):
            run({"celsius": 2, "site": "lab"})
        assert len(caplog.messages) == (count > 1)
    [message] = caplog.messages
    assert said in message


def test_a_field_that_only_some_have_is_not(caplog):
    with sg.Pipeline(steps=[{"alert": "latest(a) > latest(b)"}]).open(device="cpu") as run:
        for record in {"a": 1}, {"b": 1}, *[{"a": 1}] * 200:
            run(record)
    assert not caplog.messages


@pytest.mark.parametrize("value", ["10s", "80 °C", "1,5", "yes"])
def test_text_in_streams_that_is_read_as_a_number_is_refused(value):
    streams = {"*": {"hold": value, "site": "lab"}}
    sg.Pipeline(streams=streams, steps=[{"filter": "site == 'lab'"}, {"key": "site"}])
    with pytest.raises(ValueError, match=f"steps read hold, but it is '{value}'; write a plain"):
        sg.Pipeline(streams=streams, steps=[{"throttle": {"every": {"column": "hold"}}}])


def test_text_in_streams_may_have_the_name_of_a_column_that_a_step_makes():
    streams = {"*": {"start": "spring", "celsius_max": "see the manual"}}
    steps = [WINDOW, {"expr": "top = celsius_max + (end - start)"}]
    with sg.Pipeline(streams=streams, steps=steps).open(device="cpu") as run:
        assert [row["top"] for row in run({"celsius": 2})] == [2]
