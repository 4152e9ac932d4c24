"""Other shapes of a batch: views of history, lists of episodes, training rows and Gymnasium's values."""
