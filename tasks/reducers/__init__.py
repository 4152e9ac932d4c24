"""From stored columns to one value an episode, and from those to a summary."""
