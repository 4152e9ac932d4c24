"""Moments, intervals and comparisons, which reducers and estimators share."""
