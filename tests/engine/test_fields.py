"""How a record's fields become columns, and what happens to those that no step reads."""

import numpy as np
import pytest

import streamgpu as sg
from tests.engine.running import open_records, values

DOUBLE = [{"expr": "double = value * 2"}]


def test_numbers_compute_as_float64_and_pass_through_as_they_came(device):
    sent = [3, 0.1, True, "2.5", 2**53 + 1, 2**64 - 1]
    with open_records(DOUBLE, device) as run:
        rows = run([{"value": value} for value in sent])
    assert values(rows, "double") == [float(value) * 2 for value in sent]
    assert [repr(value) for value in values(rows, "value")] == [repr(value) for value in sent]


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("bool", [True, 0, 1.0], [2, "false", 0.5]),
        ("uint8", [0, 255, 7.0], [256, -1, 1.5, float("inf")]),
        ("int16", [-32768, 32767], [32768, "many"]),
        ("int64", [-(2**63), 2**63 - 1, 2**53 + 1], [2**63]),
        ("uint64", [2**64 - 1, 1], [-1, 2**64]),
        ("float32", [0.1, 2**24 + 1], ["warm", {"a": 1}]),
    ],
)
def test_a_pinned_field_has_its_type_or_is_rejected(dtype, good, bad):
    with open_records(fields={"value": dtype}) as run:
        rows = run([{"value": value} for value in (*bad, *good, None)])
        assert run.stats()["reasons"] == {"rejected": {"field": len(bad)}}
    assert values(rows, "value") == [*np.array(good, dtype).tolist(), None]


def test_pinned_64_bit_integers_compute_exactly(device):
    sent = [2**53 + 1, -(2**62) - 1, 2**63 - 2]
    with open_records([{"expr": "next = id + 1"}], device, fields={"id": "int64"}) as run:
        assert values(run([{"id": id} for id in sent]), "next") == [id + 1 for id in sent]


def test_a_pinned_list_is_an_array_that_saturates(device):
    with open_records([{"expr": "bins * 2"}], device, fields={"bins": "uint8"}) as run:
        [row] = run({"bins": [1, 100, 200]})
    assert (row["bins"].dtype, row["bins"].tolist()) == (np.uint8, [2, 200, 255])


def test_lists_of_any_length_are_arrays(device):
    lists = [[1, 2], [0.5, 4], None, [1, 2, 3], [[1, 2], [3, 4]]]
    with open_records([{"stats": {"column": "bins", "compute": "sum"}}], device) as run:
        rows = run([{"bins": bins} for bins in lists])
    assert values(rows, "bins_sum") == [bins and np.sum(bins) for bins in lists]
    assert values(rows, "bins") == lists


def test_a_null_or_absent_field_gives_null(device):
    with open_records(DOUBLE, device) as run:
        rows = run([{"value": None}, {"other": 1}, {"value": 4}]) + run({"other": 1})
    assert values(rows, "double") == [None, None, 8, None]


@pytest.mark.parametrize("fields", [{}, {"value": "uint8"}])
def test_a_masked_value_is_null_whatever_lies_under_it(fields):
    with open_records(DOUBLE, fields=fields) as run:
        rows = run.columns({"value": np.ma.masked_equal([1, -999, 3], -999)})
    assert values(rows, "value", "double") == [(1, 2), (None, None), (3, 6)]


def test_a_frame_without_a_column_is_rejected():
    frame = np.ones((2, 2), np.uint8)
    with open_records([{"expr": "data * gain"}]) as run:
        with pytest.raises(sg.Rejected, match="no column 'gain'; did you mean 'gains'"):
            run(frame, gains=3)
        assert run(frame, gain=3)[0]["data"].tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize("bad", ["warm", "1_0", {"a": 1}, [1, [2]], ["a"]], ids=repr)
@pytest.mark.parametrize("places", [{0}, {6}, {2, 3, 5}], ids=str)
def test_a_bad_field_costs_only_its_record(bad, places, caplog):
    with open_records(DOUBLE) as run:
        rows = run([{"value": bad if i in places else i} for i in range(7)])
        totals = run.stats()
    assert values(rows, "seq", "double") == [(i, 2 * i) for i in range(7) if i not in places]
    assert (totals["received"], totals["rejected"], totals["in_flight"]) == (7, len(places), 0)
    assert f"the field 'value' must be a number or a list of them, got {bad!r}" in caplog.text


def test_a_call_raises_only_if_no_row_was_accepted():
    with open_records(DOUBLE) as run, pytest.raises(sg.Rejected, match="got 'a'") as raised:
        run([{"value": "a"}, {"value": "b"}])
    assert raised.value.reason == "field"


def test_text_and_nested_values_stay_with_their_rows(device):
    extras = ["Łódź", {"tags": ["a", None], "id": 2**64 - 1}, b"\xff", [[1], []], None, ""]
    records = [{"value": i % 2, "extra": extra} for extra in extras for i in range(2)]
    with open_records([{"filter": "value > 0"}], device) as run:
        assert values(run(records), "extra") == extras
