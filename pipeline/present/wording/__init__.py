"""The sentences that the terminal and the page share."""
