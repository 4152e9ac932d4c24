"""A file for each family of estimators, with its checks, and the table that lists them."""
