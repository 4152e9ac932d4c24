from pathlib import Path

import pytest

import rollbook as rb
from rollbook.storage.names import belongs, members, natural_order, owners


def test_a_name_stands_for_itself_and_its_members_only():
    names = ["ppo", "ppo/step=1", "ppo/step=1/left", "ppo/step=10", "ppo2", "old/ppo"]
    assert members(names, "ppo") == names[:4]
    assert members(names, "ppo/step=1") == names[1:3]


def test_numbers_in_names_sort_by_value():
    ordered = ["9", "10", "a", "a-2", "a-2-b9", "a-2-b10", "a-010", "a-10", "a-" + "9" * 30, "a-1" + "0" * 30, "b1"]
    assert sorted(set(ordered), key=natural_order) == ordered


def test_a_url_that_pathlib_has_spoiled_is_not_taken_for_a_folder(folder):
    with pytest.raises(rb.InputError, match="only one slash"):
        rb.rollout("CartPole-v1", "random", episodes=1, store=Path("s3://bucket/runs"))
    assert not (folder / "s3:").exists()


def test_a_name_belongs_to_its_owners_and_to_no_other():
    candidates = ["a", "a/b", "a/b/c", "a/b/c/d", "a/bc", "ab", "b", "b/c"]
    assert owners("a/b/c") == [owner for owner in candidates if belongs("a/b/c", owner)] == ["a", "a/b", "a/b/c"]
