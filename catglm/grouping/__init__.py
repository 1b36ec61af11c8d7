"""Groupings of levels, their constraints, and the design columns that they give."""
