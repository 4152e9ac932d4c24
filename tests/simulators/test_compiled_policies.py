"""Policies under torch.compile, which takes seconds to import."""

import pytest
import torch
from toys import assert_same_episodes

import rollbook as rb

pytestmark = [pytest.mark.simulators, pytest.mark.filterwarnings("error::rollbook.RollbookWarning")]


class Tossing(torch.nn.Module):
    def forward(self, obs, seeds):
        return seeds % 2


@pytest.mark.parametrize("module", [torch.nn.Linear(4, 2), Tossing()])
def test_a_compiled_module_acts_as_the_module_does(module):
    compiled = rb.rollout("CartPole-v1", torch.compile(module, backend="eager"), episodes=4)
    assert_same_episodes(compiled, rb.rollout("CartPole-v1", module, episodes=4))
