"""The plan that imports logs, its ledger and its scratch area."""
