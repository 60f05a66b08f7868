import json

from forerun.domain.forecast import doubted
from forerun.domain.notices import Code
from forerun.report.as_json import result_json


def test_the_forecast_keeps_its_documented_names(forecast):
    shown = json.loads(result_json(forecast))

    assert shown["schema"] == 1
    assert shown["wall_s"] == {"value": 5210.0, "low": 4980.0, "high": 5530.0}
    assert shown["gpu_fraction"] is shown["vram_bytes"] is shown["unified_bytes"] is None
    assert shown["phases"][1]["parts"][0]["where"] == "train.py:90"
    assert shown["warnings"] == []


def test_bytes_are_whole_and_rounded_up(forecast):
    ram_bytes = json.loads(result_json(forecast))["ram_bytes"]

    assert ram_bytes == {"value": 1210000000, "low": 1190000000, "high": 1330000001}
    assert {type(figure) for figure in ram_bytes.values()} == {int}


def test_a_dictionary_holds_only_built_in_types(forecast):
    (warning,) = doubted(forecast, Code.UNEVEN, "It varies.").as_dict()["warnings"]

    assert warning == {"code": "uneven", "message": "It varies."}
    assert type(warning["code"]) is str
