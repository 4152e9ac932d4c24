"""Looking after a store: finding damage, repairing it, and deleting what nothing needs."""
