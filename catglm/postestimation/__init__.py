"""Hypothesis tests, the one-hot comparison, margins, predictions and stability."""
