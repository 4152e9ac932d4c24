"""Programs written against a release keep working. `data/surface.txt` only ever gains lines."""

from pathlib import Path

import pytest
from surface import surface

RELEASED = Path(__file__).parent / "data" / "surface.txt"


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
def test_every_released_name_flag_key_and_shard_is_still_there(folder):
    assert sorted(set(RELEASED.read_text(encoding="utf-8").splitlines()) - surface()) == []
