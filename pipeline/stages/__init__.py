"""What a run does for each dataset, metric and estimate, as plans of `graph.Work`."""
