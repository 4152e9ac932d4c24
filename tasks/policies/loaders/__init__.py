"""A file for each kind of policy file, and the table that lists them."""
