"""Chooses the mistakes that the gallery shows, when there are too many to show them all."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from pytest_detgate.boxes import Ints, Mask

_USUAL = 500
_MOST = 1200
"""Reached only when it takes more than the usual number to show every class."""
_FAILURES_BEFORE_CLASSES = 100


def choose(
    failed: Mask,
    is_new: Mask,
    pictured: Mask,
    class_id: Ints,
    facets: Sequence[Ints],
    subsets: Iterable[Mask],
) -> Ints:
    """The rows to show, ordered so that any number taken from the front is a fair choice.

    First comes one of each value of the ``facets`` and one of each of the ``subsets``, then
    failures, then one of each class. After that every combination takes turns, and failures and
    new mistakes take more of them. Within a combination, those with a picture go first.
    """
    shuffled = np.random.default_rng(0).permutation(len(failed))
    shuffled = shuffled[np.argsort(~pictured[shuffled], kind="stable")]
    weight = np.where(failed, 4, 1) * np.where(is_new, 2, 1)
    turn = _turns([weight, class_id, *facets], shuffled) / weight
    by_turn = shuffled[np.argsort(turn[shuffled], kind="stable")]

    turn[_firsts(class_id, by_turn)] = 0
    turn[by_turn[failed[by_turn]][:_FAILURES_BEFORE_CLASSES]] = -1
    for facet in facets:
        turn[_firsts(facet, by_turn)] = -2
    for subset in subsets:
        turn[by_turn[subset[by_turn]][:1]] = -2
    count = np.clip(np.count_nonzero(turn <= 0), _USUAL, _MOST)
    return by_turn[np.argsort(turn[by_turn], kind="stable")[:count]]


def _firsts(values: Ints, order: Ints) -> Ints:
    return order[np.unique(values[order], return_index=True)[1]]


def _turns(columns: Sequence[Ints], order: Ints) -> Ints:
    """Numbers the rows of each combination of the columns' values from 1, in the given order."""
    combination = np.ravel_multi_index(columns, [column.max(initial=0) + 1 for column in columns])
    grouped = order[np.argsort(combination[order], kind="stable")]
    starts = np.searchsorted(combination[grouped], combination[grouped])
    turns = np.empty_like(order)
    turns[grouped] = np.arange(len(order)) - starts + 1
    return turns
