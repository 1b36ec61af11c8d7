"""Model selection on a model frame: the grouping plan, learned groups and stepwise terms."""
