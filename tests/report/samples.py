"""Data and parsers that the tests of summaries and tables share."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd

TRUE_GROUPS = {"g": [["a", "c"], ["b", "d"]]}
SPECIAL_LEVELS = ["R&D_50%", "$5 #1 $6", r"a\b <i>x</i>", "p|q é ñ", "[x](y) *z* `c` _u_", '=1,"2"']


def make_data(levels="abcd", n_rows=600):
    """Every second level has the same effect on each response."""
    rng = np.random.default_rng(0)
    codes, x = rng.integers(0, len(levels), n_rows), rng.normal(size=n_rows)
    eta = 0.2 * x + codes % 2
    return pd.DataFrame(
        {
            "g": np.array(list(levels))[codes],
            "h": rng.choice(["u", "v"], n_rows),
            "x": x,
            "firm": rng.integers(0, 40, n_rows),
            "year": rng.integers(0, 25, n_rows),
            "y": rng.binomial(1, 1 / (1 + np.exp(-eta))),
            "count": rng.poisson(np.exp(eta)),
            "wage": eta + rng.normal(size=n_rows),
        }
    )


def collapse_whitespace(report):
    """`str(report)` with each run of whitespace replaced by one space."""
    return " ".join(str(report).split())


class ParsedHtml(HTMLParser):
    """The table `rows`, the `text` and the `tags` of an HTML fragment."""

    def __init__(self, markup):
        super().__init__()
        self.rows, self.text, self.tags, self._in_cell = [], "", set(), False
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data


def get_rendered_rows(table):
    """The cells of each row of the HTML table, without the panel and the notes."""
    rows = ParsedHtml(table.to_html().partition("<p ")[0]).rows
    return [row for row in rows if any(row)]


def get_rendered_labels(table):
    return [row[0] for row in get_rendered_rows(table) if row[0]]
