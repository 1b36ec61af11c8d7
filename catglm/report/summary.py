"""``results.summary()``. It reads only the `FitRecord`, so a loaded model prints the same."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np
from statsmodels.iolib import summary as statsmodels_summary

from catglm.errors import CatglmError
from catglm.record import FitRecord, compute_wald_table
from catglm.report import notes, numbers
from catglm.report.cell_grid import CellGrid
from catglm.report.escape import escape_latex, to_single_line
from catglm.report.html_writer import format_html_notes
from catglm.report.latex_writer import format_latex_notes
from catglm.report.text_writer import wrap_text

_MONOTONE_HEADING = "Constrained to be monotone, with the errors of the unconstrained fit"
_MAX_MEMBERS = 50
_SMALL_CUTOFF = 0.001  # below this, four decimals show one significant digit
_LabelValuePairs = list[tuple[str, str]]


class Summary(statsmodels_summary.Summary):
    """A model's summary, with `as_text`, `as_html`, `as_latex` and `as_csv`.

    Attributes
    ----------
    tables : list of SimpleTable
        The fit, the coefficients and, if any factor is grouped, the groups.
    extra_txt : str
        The notes, one per line.
    """

    def __init__(self, tables: list[CellGrid], lines: Iterable[str]) -> None:
        super().__init__()
        self.tables = tables
        self.add_extra_txt(map(to_single_line, lines))

    def __repr__(self) -> str:
        return self.as_text()

    @property
    def _notes(self) -> list[str]:
        return self.extra_txt.splitlines()

    def as_text(self) -> str:
        """Plain text, at most about 100 characters wide."""
        width = max(78, *(table.text_width for table in self.tables))
        rule = "=" * width
        text = "\n".join(table.as_text(width=width) for table in self.tables)
        lines = [line for note in self._notes for line in wrap_text(note, width)]
        return "\n".join([text.replace(f"{rule}\n{rule}", rule), *lines])

    def as_html(self) -> str:
        """HTML tables and a paragraph of notes."""
        tables = "<br/>\n".join(table.as_html() for table in self.tables)
        return tables + format_html_notes(self._notes)

    def as_latex(self) -> str:
        """LaTeX, which needs the booktabs package."""
        tables = "\n".join(table.as_latex_tabular() for table in self.tables)
        title = rf"\begin{{center}}{escape_latex(self.tables[0].title)}\end{{center}}"
        return f"{title}\n{tables}\n{format_latex_notes(self._notes)}"

    def as_csv(self) -> str:
        """The title, the tables and the notes, with an empty line after each."""
        title = CellGrid([[self.tables[0].title]], "l")
        note_rows = CellGrid([[note] for note in self._notes], "l")
        return "\n".join(table.as_csv() for table in (title, *self.tables, note_rows))


def build_summary(
    record: FitRecord,
    alpha: float,
    title: str | None,
    yname: str | None = None,
    xname: Sequence[str] | None = None,
) -> Summary:
    """The fit, the coefficients with ``1 - alpha`` intervals, the groups, and notes."""
    numbers.check_alpha(alpha)
    count = len(record.coefficients.coef)
    if xname is not None and np.shape(xname) != (count,):
        raise CatglmError(f"xname must list a label for each of the {count:,} coefficients.")
    tables = [_build_header(record, title, yname), _build_coefficient_table(record, alpha, xname)]
    if record.coefficients.coding.groupings:
        tables.append(_build_group_table(record))
    lines = [
        *([] if record.coefficients.withheld else [numbers.format_star_legend()]),
        record.provenance.sentence,
        *filter(None, [record.provenance.protection, record.coefficients.covariance_note]),
        *notes.format_list(_MONOTONE_HEADING, record.provenance.monotone),
        *notes.describe_test(record, alpha),
        *notes.describe_coefficients(record.coefficients),
        *notes.describe_rows(record),
        *notes.describe_factors(record.coefficients.coding),
    ]
    return Summary(tables, lines)


def _build_header(record: FitRecord, title: str | None, yname: str | None) -> CellGrid:
    if title is None:
        prefix = "Grouped " if record.coefficients.coding.groupings else ""
        model_name = "Least Squares" if record.coefficients.family.is_least_squares else "GLM"
        title = f"{prefix}{model_name} Regression Results"
    pairs = zip_longest(_list_settings(record, yname), _list_statistics(record), fillvalue=("", ""))
    rows = [(*left, *right) for left, right in pairs]
    return CellGrid(rows, "lrlr", n_header=0, wrap_column=1, title=title)


def _list_settings(record: FitRecord, yname: str | None) -> _LabelValuePairs:
    coding, provenance = record.coefficients.coding, record.provenance
    fit, family = record.statistics, record.coefficients.family.statsmodels_family
    pairs = [("Dep. Variable:", yname or coding.spec.response.name)]
    if coding.spec.response.event is not None:
        pairs.append(("Modelled event:", f"{pairs[0][1]} = {coding.spec.response.event}"))
    pairs += [
        ("Model Family:", type(family).__name__),
        *_list_family_parameters(record),
        ("Link Function:", type(family.link).__name__),
        ("Grouping:", provenance.method or ("given" if coding.groupings else "none (one-hot)")),
        ("Inference:", provenance.inference),
        ("Covariance Type:", fit.cov_type),
    ]
    pairs += [("Clusters:", f"{n:,} ({name})") for name, n in fit.n_clusters.items()]
    pairs += [("Fixed effects:", f"{n:,} ({name})") for name, n in fit.n_fixed_effects.items()]
    pairs += [("Bias correction:", "analytical")] * fit.is_bias_corrected
    return pairs + [
        ("No. Observations:", numbers.format_count(fit.nobs)),
        ("Df Residuals:", numbers.format_count(fit.df_resid)),
        ("Df Model:", numbers.format_count(record.df_model)),
    ]


def _list_family_parameters(record: FitRecord) -> _LabelValuePairs:
    family = record.coefficients.family
    status = "estimated" if family.estimated_parameter else "fixed"
    return [
        (f"{name.capitalize()} ({status}):", numbers.format_number(value, 4, _SMALL_CUTOFF))
        for name, value in family.parameters.items()
    ]


def _list_statistics(record: FitRecord) -> _LabelValuePairs:
    fit, test = record.statistics, record.joint_test
    values = [
        ("Log-Likelihood:", fit.llf, 2),
        ("Deviance:", fit.deviance, 2),
        ("AIC:", fit.aic, 2),
        ("BIC:", fit.bic_llf, 2),
    ]
    if fit.rsquared is not None and fit.rsquared_adj is not None:
        values += [("R-squared:", fit.rsquared, 3), ("Adj. R-squared:", fit.rsquared_adj, 3)]
    else:
        values.append(("Pseudo R-squ. (CS):", fit.pseudo_rsquared, 3))
    if fit.rsquared_within is not None:
        values.append(("Within R-squared:", fit.rsquared_within, 3))
    if not record.coefficients.family.has_fixed_scale:
        values.append(("Scale:", fit.scale, 4))
    pairs = [
        (label, numbers.format_number(value, digits) or "n/a") for label, value, digits in values
    ]
    complexity = record.relative_complexity
    pairs += [
        ("Categorical coefs:", numbers.format_count(record.n_categorical)),
        (
            "Relative complexity:",
            "n/a" if math.isnan(complexity) else numbers.format_percent(complexity),
        ),
    ]
    if test is not None and test.p_values:
        name, p = test.preferred
        pairs.append((f"P vs one-hot ({name}):", numbers.format_p_value(p)))
    return pairs


def _build_coefficient_table(
    record: FitRecord, alpha: float, xname: Sequence[str] | None
) -> CellGrid:
    coefficients, z = record.coefficients, "t" if record.coefficients.use_t else "z"
    rows = [["", "coef", "std err", z, f"P>|{z}|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]", ""]]
    estimates = compute_wald_table(coefficients, alpha).assign(infinite=coefficients.infinite)
    if xname is not None:
        estimates = estimates.set_axis(list(xname))
    is_shown = np.ones(len(estimates), dtype=bool)
    for columns in notes.find_collapsed_terms(coefficients.coding).values():
        is_shown[columns] = False
    for name, coef, error, statistic, p, lower, upper, infinite in estimates[is_shown].itertuples():
        cells = [numbers.format_estimate(coef, 4, infinite, _SMALL_CUTOFF), *[""] * 6]
        if not math.isnan(error):
            cells[1:4] = (
                numbers.format_number(error, 4, _SMALL_CUTOFF),
                f"{statistic:.2f}",
                f"{p:.3f}",
            )
            is_small = error < _SMALL_CUTOFF  # three decimals cannot resolve the interval
            bounds = (
                numbers.format_number(b, 3, 10 * _SMALL_CUTOFF * is_small) for b in (lower, upper)
            )
            cells[4:] = *bounds, numbers.format_stars(p)
        rows.append([name, *cells])
    return CellGrid(rows, "lrrrrrrl")


def _build_group_table(record: FitRecord) -> CellGrid:
    coding = record.coefficients.coding
    active_factors, table = notes.get_active_factors(coding), record.groups_table.itertuples()
    rows = [["Factor", "Group = {members}", "", "rows", "mean resp."]]
    for index, grouping in coding.groupings.items():
        for group, row in zip(range(grouping.n_groups), table, strict=False):
            text = notes.format_members(grouping, group, _MAX_MEMBERS)
            if notes.label_lists_members(grouping, group):
                text = row.group
            elif grouping.n_groups > 1:
                text = f"{row.group} = {text}"
            role = "" if group else "ref." if index in active_factors else "dropped"
            if not row.estimation_rows:
                text += " (no estimation rows)"
            counts = numbers.format_count(row.rows), numbers.format_number(row.mean_response, 3)
            rows.append(["" if group else row.factor, text, role, *counts])
    return CellGrid(rows, "lllrr", wrap_column=1)
