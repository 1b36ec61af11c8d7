"""A local search over groupings on a quadratic criterion, and the inequalities of its optimum."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from catglm.carving.truncation import AffineVectors, Inequalities
from catglm.engine.codes import renumber_codes
from catglm.engine.layout import Layout
from catglm.engine.linalg import add_penalty, invert_positive
from catglm.families.family import MIN_POSITIVE, Array
from catglm.grouping.constraints import GroupingConstraints
from catglm.search.fuse import compute_search_penalty
from catglm.search.path import get_level_columns

# Relative ridges that identify empty cells, in the grouped model and in a move's columns.
_MODEL_RIDGE, _MOVE_RIDGE = 1e-9, 1e-6
_MIN_IMPROVEMENT = 1e-4
_MIN_WHITENED_VARIANCE = 1e-3
_MAX_SWEEPS = 100
# With more levels, the method's automatic group count is kept.
_MAX_LEVELS_TO_RECOUNT = 100
# For each set of levels, the number of lowest-cost destinations that give an inequality.
_DESTINATION_COUNT = 2

Groups = Mapping[int, Array]


@dataclass(frozen=True, eq=False)
class QuadraticCriterion:
    """Minus the gain of the grouped model over `dispersion`, plus the automatic counts' penalty.

    `layout` has a column for every cell of every term, and all margins. A level in `pinned`
    keeps its group and has coefficients of its own, so it does not affect the group's.
    """

    layout: Layout
    hessian: Array
    score: Array
    targets: Mapping[int, GroupingConstraints]
    pinned: Mapping[int, Array]
    dispersion: float
    penalty: float

    @cached_property
    def level_columns(self) -> dict[int, Array]:
        return {factor: get_level_columns(self.layout, factor) for factor in self.targets}


class _Moves(NamedTuple):
    """One factor's neighbours. Move i sends the levels `sets[set_index[i]]` to `destination[i]`.

    The criterion changes by `change`: ``|v|**2 - |u|**2 - threshold``, over the dispersion. u
    frees the set from its group, and v joins it to the destination.
    """

    sets: Array
    set_index: Array
    destination: Array
    change: Array
    threshold: Array
    opens: Array
    merges: Array
    slot_map: Array  # from the cell columns of a level to its columns in the grouped model
    regression: Array  # of each set's columns on the grouped model's
    precision: Array  # inverse residual information of each set
    transfer: Array  # from a set's freed coefficients to its distance from the destination
    variance: Array  # of that distance
    contrast: Array  # grouped columns of the destination and of the source

    def apply_move(self, groups: Array, move: int) -> Array:
        return np.where(self.sets[self.set_index[move]], self.destination[move], groups)


class GroupingPoint:
    """The criterion at one grouping of every factor in `groups`."""

    def __init__(self, criterion: QuadraticCriterion, groups: Groups) -> None:
        self.criterion, self.groups = criterion, groups
        self.codes = {
            f: renumber_codes(g + criterion.pinned[f] * (g.max() + 1)) for f, g in groups.items()
        }
        # Group 0 becomes -1, which leaves its columns out: the reference of treatment coding.
        self.maps = [
            tuple((self.codes.get(f, np.arange(n)) - 1).tolist())
            for f, n in enumerate(criterion.layout.n_levels)
        ]
        grouped, self.columns = criterion.layout.apply_groupings(self.maps)
        size, count = grouped.size, len(self.columns)
        entries = np.ones(count), self.columns, np.arange(count + 1)
        self.mapping = sparse.csc_array(entries, (size + 1, count))
        self.cross = self.mapping @ criterion.hessian
        hessian = (self.mapping @ self.cross.T)[:-1, :-1]
        ridge = _MODEL_RIDGE * (hessian.diagonal() + 1e-3 * hessian.diagonal().mean())
        # The extra row and column stand for the coefficients of the references, which are zero.
        self.inverse = np.zeros((size + 1, size + 1))
        self.inverse[:-1, :-1] = invert_positive(add_penalty(hessian, ridge))
        score = self.mapping @ criterion.score
        self.coef = self.inverse @ score
        search_penalty = sum(
            compute_search_penalty(t, groups[f]) for f, t in criterion.targets.items()
        )
        self.value = (
            criterion.penalty * size + search_penalty - score @ self.coef / criterion.dispersion
        )

    @cached_property
    def moves(self) -> dict[int, _Moves]:
        by_factor = {factor: self._evaluate_moves(factor) for factor in self.criterion.targets}
        return {factor: moves for factor, moves in by_factor.items() if moves is not None}

    def find_improvement(self) -> GroupingPoint | None:
        """Apply the improving moves together, or as many of the best as lower the criterion."""
        improving_moves = sorted(
            (moves.change[move], factor, move)
            for factor, moves in self.moves.items()
            for move in self._filter_feasible(factor, moves.change < -_MIN_IMPROVEMENT).tolist()
        )
        count = len(improving_moves)
        while count:
            groups = dict(self.groups)
            moved = {f: np.zeros(len(g), dtype=bool) for f, g in groups.items()}
            for _, factor, move in improving_moves[:count]:
                moves, target = self.moves[factor], self.criterion.targets[factor]
                levels = moves.sets[moves.set_index[move]]
                candidate = moves.apply_move(groups[factor], move)
                if moves.opens[move] or moves.merges[move] or target.order is not None:
                    levels = np.ones_like(levels)
                if not (moved[factor] & levels).any() and target.is_feasible(candidate[None])[0]:
                    groups[factor], moved[factor] = candidate, moved[factor] | levels
            groups = {f: renumber_codes(g) for f, g in groups.items()}
            point = GroupingPoint(self.criterion, groups)
            if point.value < self.value - _MIN_IMPROVEMENT / 2:
                return point
            count //= 2
        return None

    def build_inequalities(self, score: Array, adjustment: Array) -> list[Inequalities]:
        """The conditions under which no neighbour is better.

        The criterion's score is ``score + adjustment @ noise``; an identity block is implied
        for the first components of the noise.
        """
        inequalities = []
        for factor, moves in self.moves.items():
            chosen = self._filter_feasible(factor, moves.change >= -_MIN_IMPROVEMENT)
            chosen = chosen[np.lexsort((moves.change[chosen], moves.set_index[chosen]))]
            set_index = moves.set_index[chosen]
            destination_rank = np.arange(len(chosen)) - set_index.searchsorted(set_index)
            chosen = chosen[(destination_rank < _DESTINATION_COUNT) | moves.opens[chosen]]
            freed, joined = self._compute_loadings(factor, chosen)
            opens, merges = moves.opens[chosen], moves.merges[chosen]
            has_effect = self._has_information(np.where(opens[:, None, None], freed, joined))
            for kind, sides in (
                (~opens & ~merges, (joined, freed)),
                (merges, (joined, None)),
                (opens, (None, freed)),
            ):
                if (kind := kind & has_effect).any():
                    larger, smaller = (
                        None
                        if side is None
                        else AffineVectors.from_loadings(side[kind], score, adjustment)
                        for side in sides
                    )
                    inequalities.append(
                        Inequalities(larger, smaller, moves.threshold[chosen][kind])
                    )
        return [*inequalities, *self._iterate_drop_inequalities(score, adjustment)]

    def _iterate_drop_inequalities(self, score: Array, adjustment: Array) -> Iterator[Inequalities]:
        """That an ordinal factor improves on one group, which no single merge of a peak implies."""
        criterion = self.criterion
        for factor in self.moves:
            target, groups = criterion.targets[factor], self.groups[factor]
            if target.order is None or target.n_groups is not None or groups.max() < 2:
                continue
            columns = np.setdiff1d(
                self.columns[criterion.level_columns[factor]], len(self.coef) - 1
            )
            rows = self.inverse[None, columns]
            loadings = _whiten_loadings(rows[:, :, columns], rows[:, :, self.columns])
            threshold = criterion.penalty * len(columns) + compute_search_penalty(target, groups)
            threshold *= criterion.dispersion
            if np.square(loadings @ criterion.score).sum() >= threshold:
                vectors = AffineVectors.from_loadings(loadings, score, adjustment)
                yield Inequalities(vectors, None, np.array([threshold]))

    def _has_information(self, loadings: Array) -> Array:
        """False for the moves that other terms span, whose whitened vectors are rounding error."""
        variances = (loadings @ self.criterion.hessian * loadings).sum(axis=(1, 2))
        return variances > _MIN_WHITENED_VARIANCE

    def _filter_feasible(self, factor: int, mask: Array) -> Array:
        moves, indices = self.moves[factor], np.flatnonzero(mask)
        members = moves.sets[moves.set_index[indices]]
        candidates = np.where(members, moves.destination[indices, None], self.groups[factor])
        return indices[self.criterion.targets[factor].is_feasible(candidates)]

    def _compute_loadings(self, factor: int, chosen: Array) -> tuple[Array, Array]:
        """The vectors u and v of the chosen moves as linear maps of the score."""
        moves, columns = self.moves[factor], self.criterion.level_columns[factor]
        sets = moves.set_index[chosen]
        residual = -moves.regression[sets][:, :, self.columns]
        residual[:, :, columns] += moves.sets[sets][:, None, :, None] * moves.slot_map.T[:, None]
        freed = moves.precision[sets] @ residual
        destination, source = self.inverse[moves.contrast[:, chosen]]
        joined = moves.transfer[chosen] @ freed - (destination - source)[:, :, self.columns]
        return _whiten_loadings(moves.precision[sets], freed), _whiten_loadings(
            moves.variance[chosen], joined
        )

    def _get_slot_map(self, factor: int) -> Array:
        columns = self.criterion.level_columns[factor]
        if columns.shape[1] == 1:
            return np.ones((1, 1))
        maps = [None if f == factor else level_map for f, level_map in enumerate(self.maps)]
        layout, merged = self.criterion.layout.apply_groupings(maps)
        slots = merged[columns[0]]
        return (slots[:, None] == np.unique(slots[slots < layout.size])).astype(float)

    def _list_moves(self, factor: int) -> tuple[Array, Array, Array]:
        """Sets of levels (rows of a mask), and for each move its set and its destination."""
        target, groups = self.criterion.targets[factor], self.groups[factor]
        is_free, count = ~self.criterion.pinned[factor], int(groups.max()) + 1
        can_recount = target.n_groups is None and target.member_counts.sum() <= (
            _MAX_LEVELS_TO_RECOUNT
        )
        members = (groups == np.arange(count)[:, None]) & is_free
        in_chain = np.isin(np.arange(len(groups)), target.chain)
        sets = np.eye(len(groups), dtype=bool)[is_free & ~in_chain]
        if target.order is not None:  # the levels of a run up to, or from, each level
            rank, runs = target.order.argsort(), members[groups] & in_chain
            sides = rank <= rank[:, None], rank >= rank[:, None]
            sets = np.vstack([sets, *((runs & side)[in_chain] for side in sides)])
        sets = sets[sets.sum(axis=1) < members.sum(axis=1)[groups[sets.argmax(axis=1)]]]
        partial_count = len(sets)
        if can_recount:
            sets = np.vstack([sets, members[members.any(axis=1)]])
        can_open = can_recount if target.n_groups is None else count < target.n_groups
        source = groups[sets.argmax(axis=1)]
        allowed = np.append(members.any(axis=1), can_open) & (
            source[:, None] != np.arange(count + 1)
        )
        allowed[partial_count:, -1] = False
        allowed[partial_count:] &= source[partial_count:, None] > np.arange(count + 1)
        if target.order is not None:  # a prefix and the suffix after it open the same cut
            first = members[:, target.order].argmax(axis=1)
            is_prefix = sets[np.arange(len(sets)), target.order[first[source]]]
            allowed[:, -1] &= is_prefix | np.isin(source, groups[~in_chain])
            # The quadratic criterion would give an outlier a run of its own.
            if target.n_groups is None:
                allowed[:, -1] &= ~sets[:, in_chain].any(axis=1)
        return sets, *np.nonzero(allowed)

    def _evaluate_moves(self, factor: int) -> _Moves | None:
        criterion, groups = self.criterion, self.groups[factor]
        sets, set_index, destination = self._list_moves(factor)
        if not len(set_index):
            return None
        columns, slot_map = criterion.level_columns[factor], self._get_slot_map(factor)
        rank, indicator = slot_map.shape[1], sets.astype(float)

        def sum_over_sets(values: Array) -> Array:
            return np.tensordot(indicator, values, 1)

        gram = slot_map.T @ criterion.hessian[columns[:, :, None], columns[:, None]] @ slot_map
        gram, cross = sum_over_sets(gram), sum_over_sets(slot_map.T @ self.cross.T[columns])
        regression = cross @ self.inverse
        diagonal = gram.diagonal(axis1=1, axis2=2)
        ridge = _MOVE_RIDGE * (diagonal + 1e-3 * diagonal.mean()) + MIN_POSITIVE
        information = gram - regression @ cross.transpose(0, 2, 1) + ridge[:, None] * np.eye(rank)
        precision = np.linalg.inv(information)
        score = sum_over_sets(criterion.score[columns] @ slot_map) - cross @ self.coef
        freed = np.matvec(precision, score)

        is_free, count = ~criterion.pinned[factor], int(groups.max()) + 1
        group_columns = np.full((count + 1, rank), len(self.coef) - 1)
        group_columns[groups[is_free]] = self.columns[columns[is_free][:, slot_map.argmax(axis=0)]]
        source = groups[sets.argmax(axis=1)][set_index]
        contrast = np.array([group_columns[destination], group_columns[source]])
        to_columns, from_columns = contrast
        transfer = np.eye(rank) + (
            regression[set_index[:, None], :, to_columns]
            - regression[set_index[:, None], :, from_columns]
        )
        blocks = self.inverse[contrast[:, None, :, :, None], contrast[None, :, :, None, :]]
        variance = transfer @ precision[set_index] @ transfer.transpose(0, 2, 1)
        variance += blocks[0, 0] + blocks[1, 1] - blocks[0, 1] - blocks[1, 0]
        distance = np.matvec(transfer, freed[set_index])
        distance -= self.coef[to_columns] - self.coef[from_columns]

        opens = destination == count
        set_sizes = sets.sum(axis=1)[set_index]
        merges = set_sizes == np.bincount(groups[is_free], minlength=count)[source]
        joining = np.vecdot(distance, np.linalg.solve(variance, distance[:, :, None])[:, :, 0])
        gain = np.vecdot(freed, score)[set_index]
        moves = _Moves(
            sets, set_index, destination, joining * ~opens - gain * ~merges, np.zeros(len(opens)),
            opens, merges, slot_map, regression, precision, transfer, variance, contrast,
        )  # fmt: skip
        if (target := criterion.targets[factor]).n_groups is None:
            # Moves of equally many levels between the same groups have the same penalty.
            member_counts = (indicator @ target.member_counts)[set_index]
            keys = (member_counts * count + source) * (count + 1) + destination
            _, examples, inverse = np.unique(keys, return_index=True, return_inverse=True)
            values = [compute_search_penalty(target, moves.apply_move(groups, i)) for i in examples]
            penalty = np.array(values)[inverse] - compute_search_penalty(target, groups)
            penalty += criterion.penalty * rank * (opens.astype(int) - merges)
            moves = moves._replace(threshold=-penalty * criterion.dispersion)
        return moves._replace(change=(moves.change - moves.threshold) / criterion.dispersion)


def find_local_optimum(point: GroupingPoint) -> GroupingPoint:
    """Move levels, and under automatic counts merge and open groups, until nothing improves."""
    for _ in range(_MAX_SWEEPS):
        if (improved := point.find_improvement()) is None:
            break
        point = improved
    return point


def _whiten_loadings(covariances: Array, loadings: Array) -> Array:
    """Each matrix of `loadings` times the inverse symmetric root of its covariance."""
    values, vectors = np.linalg.eigh(covariances)
    scaled = vectors / np.sqrt(np.maximum(values, 1e-14 * values[:, -1:]))[:, None]
    return scaled @ vectors.transpose(0, 2, 1) @ loadings
