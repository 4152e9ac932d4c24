import pytest
from toys import linear

import rollbook as rb

torch = pytest.importorskip("torch")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_short_fit_on_cuda_equals_the_cpus():
    """Training amplifies rounding, so only a short fit can be held this close."""
    data = rb.rollout("CartPole-v1", linear(1), episodes=200)
    cpu, gpu = (rb.estimate(data, linear(1.2), q_model={"n_iters": 3, "device": name}) for name in ("cpu", "cuda"))
    for estimator in ("dm", "dr", "sndr"):
        assert gpu[estimator]["v_target"] == pytest.approx(cpu[estimator]["v_target"], rel=1e-3)
