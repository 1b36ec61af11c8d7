"""How a model was chosen, as plain values and as the sentence that every report prints."""

from dataclasses import dataclass

from catglm.estimation.fitted import FittedModel
from catglm.selection.learning import GroupingResult

# The description of the estimation rows, by partition unit.
_ESTIMATION_ROW_TEMPLATES = {
    "clusters": "the other {:,} (whole clusters)",
    "crossed clusters": "another {:,} (whole clusters both ways; mixed rows unused)",
    "time": "a later block of {:,}",
    "counts": "the other {:,} (frequency weights divided at random)",
}


@dataclass(frozen=True)
class Provenance:
    """`inference` is "carve", "split", "naive", "shrunk", or "fixed" for all rows and no search."""

    inference: str
    method: str | None  # of the search for groups, if there was one
    stepped: bool
    unit: str
    n_selection: int
    n_estimation: int
    dropped: dict[str, int]  # rows left out, by reason
    seed: int | None = None
    has_given_groups: bool = False
    protection: str | None = None  # the sentence on protected terms
    monotone: tuple[str, ...] = ()  # the names of the factors whose coefficients are ordered

    @classmethod
    def from_fit(
        cls, fitted: FittedModel, grouping_result: GroupingResult | None, stepped: bool = False
    ) -> Provenance:
        """The provenance of a fit, given the searches for groups and terms that led to it."""
        frame, partition = fitted.context.frame, fitted.context.partition
        plan = grouping_result.plan if grouping_result else None
        method = type(plan.method).__name__ if plan and plan.n_groups else None
        counts = partition.selection.counts
        if counts is None and frame.sample.counts is not None:
            counts = frame.sample.counts[partition.selection.rows]
        n_selection = len(partition.selection.rows) if counts is None else int(counts.sum())
        n_estimation = int(fitted.estimate.sample.n_obs)
        inference, unit = fitted.inference, partition.unit
        if inference == "naive" and not (method or stepped):
            # The one-hot refit of a naive fit does not depend on that search.
            inference, n_selection = "fixed", 0
        if unit == "clusters" and n_selection + n_estimation < frame.sample.n_obs:
            unit = "crossed clusters"
        if fitted.context.shrinker is not None:
            inference = "shrunk"
        seed, has_given_groups = int(fitted.context.seed), bool(plan and plan.given)
        return cls(
            inference,
            method,
            stepped,
            unit,
            n_selection,
            n_estimation,
            frame.dropped,
            seed,
            has_given_groups,
            fitted.protection_note,
            tuple(frame.spec.factors[index].name for index in (plan.signs if plan else ())),
        )

    @property
    def sentence(self) -> str:
        """Which rows chose the model and which estimated it."""
        chosen = " and ".join(["groups"] * bool(self.method) + ["terms"] * self.stepped)
        chosen, rows = chosen.capitalize(), f"{self.n_estimation:,} rows"
        if self.inference == "shrunk":
            search = f" {chosen} chosen on the same rows." if chosen else ""
            return (
                f"Shrunk coefficients for prediction, from all {rows}; they have no p-values."
                + search
            )
        if not chosen and self.has_given_groups:
            return (
                f"Groups given, and estimated on all {rows}: p-values hold only if "
                "other data chose the groups."
            )
        if not chosen:
            scope = "the grouped fit's estimation part," if self.inference == "split" else "all"
            return f"Estimated on {scope} {rows}; no groups were chosen from the data."
        if self.inference == "naive":
            return f"{chosen} chosen and estimated on the same {rows}: p-values ignore the search."
        seed = "" if self.seed is None else f" (seed {self.seed})"
        if self.inference == "carve":
            if self.n_selection == self.n_estimation:
                return (
                    f"{chosen} chosen and estimated on all {rows}{seed}; errors "
                    "that the search invalidates are withheld."
                )
            return (
                f"{chosen} chosen on {self.n_selection:,} rows{seed} and estimated on all "
                f"{self.n_estimation:,}; errors allow for the search."
            )
        template = _ESTIMATION_ROW_TEMPLATES.get(self.unit, "the other {:,}")
        rows = template.format(self.n_estimation)
        return (
            f"{chosen} chosen on {self.n_selection:,} rows{seed}, estimated and tested on {rows}."
        )
