"""Programs that follow a release's manual keep working, and find their episodes in the store.

`data/released_names.txt` has a line for each function, command and section of a job, with the names that the manual
shows for it. A name leaves it only with an upgrade step in the changelog.
"""

from pathlib import Path

import pytest
from surface import surface

RELEASED = Path(__file__).parent / "data" / "released_names.txt"


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
def test_every_name_that_the_manual_showed_is_still_there(folder):
    lines = (line.partition(" =") for line in RELEASED.read_text(encoding="utf-8").splitlines())
    released, now = {owner: set(names.split()) for owner, _, names in lines}, surface()
    assert sorted(released.keys() - now.keys()) == []
    assert {owner: names - now[owner] for owner, names in released.items() if names - now[owner]} == {}
