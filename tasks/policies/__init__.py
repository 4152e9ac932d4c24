"""Policies: how they are loaded, called, sampled from and scored."""
