"""Inference strategies, one file each."""
