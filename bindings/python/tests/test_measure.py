"""profile_function."""

import pickle
import statistics
import time

import opscope
import pytest


def test_calls_are_counted_and_metrics_are_per_call():
    made = []

    def work():
        made.append(sum(range(20_000)))

    result = opscope.profile_function(work, ["cpu_time"], warm_up=2, calls=3, repeats=4)
    assert (len(made), result.calls) == (14, [3] * 4)
    assert [row["metric"] for row in result.rows] == ["wall_time", "cpu_time"]
    wall = result["wall_time"]
    assert wall["unit"] == "ns" and result["cpu_time"]["mean"] > 0
    assert wall["median"] == pytest.approx(statistics.median(wall["samples"]))
    assert wall["std_dev"] == pytest.approx(statistics.pstdev(wall["samples"]))
    assert pickle.loads(pickle.dumps(result)).rows == result.rows
    assert all("work" in it for it in (str(result), result.to_csv(), opscope.compare([result] * 2)))


def test_a_short_repeat_is_made_again_with_more_calls():
    result = opscope.profile_function(lambda: time.sleep(0.001), repeats=1, min_time=0.05)
    assert result["wall_time"]["min"] > 1e6
    assert result.calls[0] * result["wall_time"]["mean"] >= 49.9e6


def test_each_repeat_gets_a_new_input():
    seen = []
    opscope.profile_function(seen.append, setup=iter(range(9)).__next__, warm_up=1, repeats=3)
    assert seen == [0, 1, 2, 3]


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_exception_ends_it_at_once(error, capfd):
    made = []

    def work():
        made.append(1)
        if len(made) == 12:
            raise error

    with pytest.raises(error):
        opscope.profile_function(work, "cpu_time", cool_down=3600)
    assert len(made) == 12 and capfd.readouterr().err == ""


def test_bad_input_is_named():
    async def coroutine():
        pass

    assert "cpu_time" in opscope.metric_names()
    with pytest.raises(ValueError, match=r"speed.*cpu_time"):
        opscope.profile_function(int, ["speed"])
    with pytest.raises(ValueError, match="repeats"):
        opscope.profile_function(int, repeats=0)
    with pytest.raises(ValueError, match="min_time"):
        opscope.profile_function(int, min_time=-1)
    with pytest.raises(TypeError, match="coroutine"):
        opscope.profile_function(coroutine)
