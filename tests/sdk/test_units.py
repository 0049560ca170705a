import pytest
from pydantic import BaseModel, ValidationError

from jobyard_sdk.units import Duration, Size


class Settings(BaseModel):
    wait: Duration = Duration("5m")
    room: Size | None = None


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("1h30m", 5400), (" 1H 30 Min ", 5400), ("1.5 days", 129_600)]
)
def test_a_duration_is_its_seconds(text, seconds):
    assert Settings(wait=text).wait.seconds == seconds


@pytest.mark.parametrize(("text", "size"), [("512MiB", 2**29), ("1.5 gb", 1_500_000_000), ("10B", 10)])
def test_a_size_is_its_bytes(text, size):
    assert Settings(room=text).room.bytes == size


@pytest.mark.parametrize("written", [30, 1.5, "30"])
def test_a_bare_number_is_refused(written):
    with pytest.raises(ValidationError, match=f'has no unit; write "{written}s"'):
        Settings(wait=written)


@pytest.mark.parametrize("written", ["", "soon", "-5s", "5GiB", "1h30", "1,5h", True, ["5s"], "1s" * 100])
def test_anything_else_is_refused(written):
    with pytest.raises(ValidationError, match="write it like"):
        Settings(wait=written)


def test_a_form_sees_text():
    field = Settings.model_json_schema()["properties"]["wait"]
    assert (field["type"], field["default"]) == ("string", "5m")
    assert Settings(room="1GiB").model_dump(mode="json") == {"wait": "5m", "room": "1GiB"}


def test_measurements_are_rounded():
    rounded = [Duration.about(seconds) for seconds in [-1, 0.25, 4.24, 60, 12_059, 90_000]]
    assert rounded == ["0ms", "250ms", "4.2s", "1m", "3h20m", "1d1h"]
    assert [Size.about(size) for size in [0, 1024, 1.5 * 2**30]] == ["0B", "1KiB", "1.5GiB"]


def test_an_exact_duration_keeps_every_unit():
    exact = [Duration.exactly(seconds) for seconds in [0, 2.5, 5400, 90_061.001]]
    assert exact == ["0s", "2s500ms", "1h30m", "1d1h1m1s1ms"]
