"""The entry points, and the fitting pipeline that they share."""
