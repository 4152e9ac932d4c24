"""Files of results given to `compare` and `report` with no store."""

import numpy as np
import pytest

import rollbook as rb

pytestmark = pytest.mark.usefixtures("folder")


def test_monitor_files_are_compared_and_reported_under_their_folders_names(write):
    old, new = np.arange(20.0), np.arange(20.0) * 2 + 30
    for name, returns in (("old", old), ("new", new)):
        write(f"{name}/monitor.csv", '#{"t_start": 0}\nr,l,t\n' + "".join(f"{value},5,1.5\n" for value in returns))
    answer = rb.compare("old/monitor.csv", "new/monitor.csv")
    assert str(answer).startswith("new is better than old")
    assert answer.to_pandas()["difference"].iloc[0] == pytest.approx(new.mean() - old.mean())
    assert list(rb.report("old/monitor.csv")["datasets"]) == ["monitor"]
    assert rb.compare("old/monitor.csv", "new").to_dict()["sides"]["new"]["value"] == new.mean()
    with pytest.raises(rb.InputError, match=r"newer\.csv must be a file too"):
        rb.compare("old/monitor.csv", "newer.csv")
    with pytest.raises(rb.InputError, match="cannot be told apart"):
        rb.compare("old/monitor.csv", "./old/monitor.csv")
