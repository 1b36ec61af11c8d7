"""The German credit data."""

from pathlib import Path

import pandas as pd


def german_credit() -> pd.DataFrame:
    """1,000 loan applicants, 13 factors and 7 numeric columns; ``y`` is 1 for a bad credit risk.

    Statlog (German Credit Data), by Hans Hofmann (1994), UCI Machine Learning Repository,
    licensed under CC BY 4.0. This copy is decoded from the R package caret, with the codebook's
    labels shortened.
    """
    return pd.read_csv(Path(__file__).with_name("german_credit.csv"))
