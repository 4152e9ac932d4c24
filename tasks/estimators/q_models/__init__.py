"""Fitted Q evaluation (Le, Voloshin and Yue, 2019): a table, a linear model or a network."""
