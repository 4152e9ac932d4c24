import json

import pytest


def test_the_demo_trusts_what_is_right_and_nothing_else(cli):
    result = json.loads(cli("demo", "--store", "runs", "--json").stdout)
    assert result["exact"] == pytest.approx({"near": -6.343868, "far": -48.331457})
    near, far = result["estimates"]["near"], result["estimates"]["far"]
    assert list(near) == list(far) == ["tis", "pdis", "sntis", "snpdis", "dm", "dr", "sndr"]
    for entry in near.values():
        assert entry["verdict"] == "trusted"
        assert entry["v_target"] == pytest.approx(-6.343868, abs=4 * entry["stderr"] + 0.01)
    assert {entry["verdict"] for entry in far.values()} == {"unreliable"}
    table = cli("demo", "--store", "runs").stdout
    assert table.count("-6.344") >= 7
    assert table.count("-48.33") == 7
