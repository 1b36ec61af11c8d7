"""Data carving: the selection event as inequalities on the score, and the correction for it."""
