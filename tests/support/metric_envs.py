"""Small environments with reporters and a driving simulator's info, and a plain loop over them."""

import gymnasium
import numpy as np

import rollbook as rb


class Walk(gymnasium.Env):
    """Ends after 2 to 7 steps. All that happens follows from the seed, whatever the actions."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, int(self.np_random.integers(2, 8))
        self.level = ("easy", "hard", "[red]")[self.np_random.integers(3)]
        self.began()
        return self.np_random.normal(size=1), {"level": self.level}

    def step(self, action):
        self.time += 1
        reward, info = float(self.np_random.normal()), self.stepped() or {}
        return self.np_random.normal(size=1), reward, self.time == self.length, False, info

    def began(self):
        pass

    def stepped(self):
        info = {"level": self.level, "speed": self.np_random.uniform(0, 9), "parts": {"a": self.time, "b": 0.5}}
        return info | ({"bump": self.np_random.uniform()} if self.np_random.uniform() < 0.2 else {})


class Motor:
    def __init__(self):
        self.torque = np.zeros(2)
        self.reporter = rb.MetricReporter("torque", rb.MetricScope.SAFETY, "abs_max", ["mean", "max"])

    def turn(self, generator):
        self.torque[:] = generator.normal(size=2)  # The same array each time, as a simulator's view is.
        self.reporter.report(self.torque)
        return self.torque.copy()


class Robot(Walk):
    """Rebuilds its motor on reset, and tells in `info` what it has reported."""

    def __init__(self):
        self.energy = rb.MetricReporter(
            "energy", rb.MetricScope.DEBUG, lambda v: v[-1] - v[0], lambda v: {"mean": np.mean(v), "top": max(v)}
        )
        self.silent = rb.MetricReporter("silent", rb.MetricScope.DEBUG, np.sum, np.mean)
        self.energy.report(1e9)
        self.reset(seed=0)

    def began(self):
        self.motor, self.alarm = Motor(), None
        self.first = self.motor.turn(self.np_random)

    def stepped(self):
        torques = [self.motor.turn(self.np_random) for _ in range(2)]
        energy = self.time**2 if self.time < 3 else self.time**2 + 0.5
        self.energy.report(energy)
        if self.time > 5:
            self.alarm = self.alarm or rb.MetricReporter("alarm", "safety", len, lambda v: {"episodes": len(v)})
            self.alarm.report(True)
        return {"first": self.first, "torques": np.array(torques), "energy": energy}


RANGES = ("velocity", "lateral_dist", "steering", "acceleration", "step_reward")
SUMS = ("cost", "num_crash_vehicle", "num_crash_object", "num_crash_human", "num_on_line")
MEANS = ("step_reward_lateral", "step_reward_heading", "step_reward_action_smooth")
LASTS = (
    *("route_completion", "curriculum_level", "scenario_index", "track_length", "num_stored_maps"),
    *("scenario_difficulty", "data_coverage", "curriculum_success", "curriculum_route_completion"),
)
FLAGS = ("arrive_dest", "crash", "out_of_road")


class Road(Walk):
    def __init__(self, without=()):
        self.without = without

    def stepped(self):
        info = {key: self.np_random.normal() for key in (*RANGES, *SUMS, *MEANS, *LASTS)}
        info |= {key: bool(self.np_random.uniform() < 0.3) for key in FLAGS}
        return {key: value for key, value in info.items() if key not in self.without}


def play(env, data):
    """The rewards and infos of a dataset's episodes, from running them again."""
    for seed in data.load(["seed"])["seed"].tolist():
        env.reset(seed=seed)
        steps = [env.step(0)]
        while not steps[-1][2]:
            steps.append(env.step(0))
        yield [step[1] for step in steps], [step[4] for step in steps]
