import gymnasium as gym

import rollbook as rb


class Torques(gym.Wrapper):
    """Reports each motor's torque, and the power that they draw together."""

    def __init__(self, env):
        super().__init__(env)
        model = env.unwrapped.model
        self.joints = model.jnt_dofadr[model.actuator_trnid[:, 0]]  # In the order of the action.
        self.torque = rb.MetricReporter("torque", rb.MetricScope.SAFETY, "abs_max", ["mean", "max"])
        self.power = rb.MetricReporter("power", rb.MetricScope.STATISTIC, "mean")

    def step(self, action):
        result = super().step(action)
        data = self.unwrapped.data
        torque = data.qfrc_actuator[self.joints]  # After the gear, unlike data.actuator_force.
        self.torque.report(torque)
        self.power.report(abs(torque * data.qvel[self.joints]).sum())
        return result
