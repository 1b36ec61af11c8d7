"""The notes under a table: on its entries, its inference, and its caveats."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from catglm.record import FitRecord, Provenance
from catglm.report import notes
from catglm.report.labels import Labels
from catglm.report.model_column import CoefficientEntry, ModelColumn
from catglm.report.name_parts import build_variable_part
from catglm.report.table_cells import CellFormat
from catglm.report.table_rows import TableRow

_SEARCH_TEMPLATES = {
    "carve": "{} were chosen from the data; errors allow for the search.",
    "split": "{} were chosen on separate rows.",
    "naive": "{} were chosen on the same rows: p-values ignore the search.",
    "shrunk": "{} were chosen on the same rows.",
}
_COV_NAMES = {
    **{"nonrobust": "", "cluster": ""},
    **{"moderated": "robust to overdispersion", "survey": "design-based"},
}
_MAX_LISTED_TERMS = 3


def describe_entries(
    columns: Mapping[str, ModelColumn], cells: CellFormat, alpha: float, labels: Labels
) -> list[str]:
    """What the estimates and the lines below them are."""
    sentences: dict[str, list[str]] = {}
    for model, column in columns.items():
        sentences[model] = [f"Entries are {column.effect_name}."] * bool(column.effect_name)
        if cells.as_ratios[model]:
            method = ", with delta-method errors" * (not cells.intervals)
            stars = "; stars test a ratio of 1" * bool(cells.star_levels)
            sentences[model].append(f"Entries are {column.ratio_name}{method}{stars}.")
        if not (column.record and column.record.coefficients.withheld):
            covariance = _describe_covariance(column, labels)
            subject = f"{100 * (1 - alpha):g}% intervals" if cells.intervals else "Standard errors"
            location = "brackets" if cells.intervals else "parentheses"
            sentences[model].append(f"{subject}{covariance and f', {covariance},'} in {location}.")
    return _merge_sentences(sentences, len(columns))


def describe_inference(
    columns: Mapping[str, ModelColumn], rows: Sequence[TableRow], labels: Labels
) -> list[str]:
    """How the groups and terms were chosen, and which model gave the protected coefficients."""
    records = _get_records(columns)
    sentences = {model: [*_describe_search(record.provenance)] for model, record in records.items()}
    for model in (model for model, r in records.items() if r.statistics.is_bias_corrected):
        sentences[model].append("Bias-corrected for the fixed effects.")
    terms_by_claim: dict[str, dict[str, list[str]]] = {}
    for model, record in records.items():
        for claim, terms in _read_protection(record, model, rows, labels):
            terms_by_claim.setdefault(claim, {})[model] = terms
    for claim, terms_by_model in terms_by_claim.items():
        terms = list(dict.fromkeys(term for terms in terms_by_model.values() for term in terms))
        text = ", ".join(filter(None, terms[:_MAX_LISTED_TERMS]))
        if len(terms) > _MAX_LISTED_TERMS or "" in terms:
            text = f"{text} and other ungrouped terms".removeprefix(" and other ")
        for model in terms_by_model:
            sentences[model].append(f"{claim}: {text}.")
    return _merge_sentences(sentences, len(columns))


def describe_caveats(
    columns: Mapping[str, ModelColumn],
    rows: Sequence[TableRow],
    statistics: Collection[str],
    labels: Labels,
) -> list[str]:
    """How to read the `statistics`, and which errors, tests and factors are missing."""
    shows_test = "joint_test" in statistics
    sentences = list(_describe_test(_get_records(columns).values())) * shows_test
    row_counts = {column.statistics["nobs"] for column in columns.values()}
    if len(row_counts) > 1 and {"aic", "bic"} & set(statistics):
        sentences.append("AIC and BIC compare only models of the same rows.")
    if any(entry.infinite for row in rows for entry in row.entries.values()):
        sentences.append("An infinite coefficient predicts some rows perfectly, and has no error.")
    by_model = {}
    for model, column in columns.items():
        entries = [row.entries[model] for row in rows if model in row.entries]
        by_model[model] = list(_describe_missing_errors(column, entries))
        if record := column.record:
            coding = record.coefficients.coding
            parts = map(build_variable_part, coding.spec.factors)
            texts = {part.variable: labels.format_variable(part) for part in parts}
            by_model[model] += notes.describe_dropped_factors(coding, texts)
            by_model[model] += notes.describe_missing_test(
                record.joint_test if shows_test else None
            )
    return sentences + _merge_sentences(by_model, len(columns))


def _merge_sentences(by_model: Mapping[str, Iterable[str]], n_models: int) -> list[str]:
    """The sentences of all `n_models`, then those of some, after the names of those models."""
    models_by_sentence: dict[str, list[str]] = {}
    for model, sentences in by_model.items():
        for sentence in sentences:
            models_by_sentence.setdefault(sentence, []).append(model)
    merged: dict[str, list[str]] = {"": []}
    for sentence, models in models_by_sentence.items():
        prefix = f"{', '.join(models)}: " * (len(models) < n_models)
        merged.setdefault(prefix, []).append(sentence)
    return [prefix + " ".join(sentences) for prefix, sentences in merged.items() if sentences]


def _get_records(columns: Mapping[str, ModelColumn]) -> dict[str, FitRecord]:
    return {model: column.record for model, column in columns.items() if column.record}


def _describe_covariance(column: ModelColumn, labels: Labels) -> str:
    name = _COV_NAMES.get(column.cov_type, column.cov_type)
    coefficients = column.record.coefficients if column.record else None
    if column.cov_type == "moderated" and coefficients and coefficients.covariance_note:
        return "at a dispersion of 1"
    if not column.cluster_counts:
        return f"robust ({name})" if re.fullmatch(r"HC\d", name) else name
    if coefficients and coefficients.has_contrast_df:
        name = f"{name or 'CR2'}, Satterthwaite degrees of freedom"
    dimensions = " and ".join(labels.format_name(c) for c in column.cluster_counts if c.strip())
    return f"clustered{dimensions and f' by {dimensions}'}{name and f' ({name})'}"


def _describe_test(records: Collection[FitRecord]) -> Iterator[str]:
    tests = [record.joint_test for record in records]
    if kinds := dict.fromkeys(test.preferred[0] for test in tests if test and test.p_values):
        is_naive = any(record.provenance.inference == "naive" for record in records)
        yield (
            f"Where the joint {' or '.join(kinds)} test against one-hot rejects, more groups are "
            f"needed.{notes.NAIVE_TEST_CAVEAT * is_naive}"
        )


def _describe_search(provenance: Provenance) -> Iterator[str]:
    chosen = " and ".join(["groups"] * bool(provenance.method) + ["terms"] * provenance.stepped)
    if chosen and provenance.inference in _SEARCH_TEMPLATES:
        yield _SEARCH_TEMPLATES[provenance.inference].format(chosen.capitalize())
    elif chosen:
        yield provenance.sentence
    elif provenance.has_given_groups:
        yield "Groups were given: p-values hold only if other data chose them."


def _read_protection(
    record: FitRecord, model: str, rows: Sequence[TableRow], labels: Labels
) -> Iterator[tuple[str, list[str]]]:
    """Each claim of `Provenance.protection`, with the labels of the shown terms that it lists.

    An empty label stands for the terms that the sentence only counts.
    """
    terms = {
        ":".join(part.label for part in parts): " × ".join(map(labels.format_variable, parts))
        for parts in (row.entries[model].parts for row in rows if model in row.entries)
    }
    for sentence in re.split(r"(?<=\.) (?=[A-Z])", record.provenance.protection or ""):
        claim, _, names = sentence.partition(": ")
        listed = [text for name, text in terms.items() if repr(name) in names]
        if listed := listed + [""] * names.endswith(" more."):
            yield claim, listed


def _describe_missing_errors(
    column: ModelColumn, entries: Iterable[CoefficientEntry]
) -> Iterator[str]:
    if column.record and column.record.coefficients.withheld:
        yield from notes.describe_missing_errors(column.record.coefficients)
        return
    for reason in dict.fromkeys(entry.withheld_reason for entry in entries):
        if reason:
            yield f"A standard error is withheld where {reason}."
