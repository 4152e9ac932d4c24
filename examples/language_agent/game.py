import string

import gymnasium


class GuessTheNumber(gymnasium.Env):
    """A game in words. It pays 1 for the hidden number, and gives five guesses."""

    observation_space = gymnasium.spaces.Text(200, charset=string.printable)
    action_space = gymnasium.spaces.Text(200, charset=string.printable)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number, self.low, self.high, self.guesses = self.np_random.integers(1, 21), 1, 20, 0
        return self.prompt(), {}

    def step(self, action):
        self.guesses += 1
        guess = next((int(word) for word in action.split() if word.isdecimal()), 0)
        if guess < self.number:
            self.low = max(self.low, guess + 1)
        if guess > self.number:
            self.high = min(self.high, guess - 1)
        won = bool(guess == self.number)
        return self.prompt(), float(won), won or self.guesses == 5, False, {"is_success": won}

    def prompt(self):
        return f"Guess my number. It is from {self.low} to {self.high}"
