"""Finds names that a tool seems to have changed, and the ``rename`` that would join them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, product, takewhile
from typing import NamedTuple

import numpy as np

from pytest_detgate.core.errors import Place, Problems
from pytest_detgate.core.image_ids import (
    ImageIndex,
    Rename,
    are_two_splits,
    image_id,
    url_decoded,
)
from pytest_detgate.core.wording import printable, quoted
from pytest_detgate.spec.sources import Source, TruthSource

_ROBOFLOW_SUFFIX = re.compile(r"(?:_([A-Za-z]{3,4}))?\.rf\.\w+$")
_LABEL_STUDIO_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
_RESPELLINGS = ((r"(?<!\d)0+(?=\d)", ""), (" ", "_"), (r"\+", " "))
_BETWEEN_WORDS = re.compile(r"(?<=[\W_])|(?=[\W_])|(?<=\d)(?=\D)|(?<=\D)(?=\d)")
_MOST_CUTS = 8
_MOST_WORDS_ADDED = 4
_MOST_NAMES = 1_000_000
_NAMES_TRIED = 40

_Rules = tuple[tuple[str, str], ...]


def refuse_lookalikes(
    source: TruthSource,
    strays: Sequence[str],
    backgrounds: Sequence[str],
    are_few: bool,
    tell: Callable[[int], tuple[Place, str]],
    problems: Problems,
) -> bool:
    """Refuses a background image if labels outside the set have a similar name.

    It returns whether it refused any. ``strays`` are the ids of those labels. If they ``are_few``,
    a name with extra words is similar too.
    """
    if not strays:
        return False
    stray_of = {_plainly(name): name for name in strays}
    plain = list(map(_plainly, backgrounds))
    meant = list(map(stray_of.get, plain))
    if are_few:
        longer = {part: name for whole, name in stray_of.items() for part in _parts(whole)}
        for nth, name in enumerate(plain):
            shorter = next(filter(None, map(stray_of.get, _parts(name))), None)
            meant[nth] = meant[nth] or longer.get(name) or shorter
    if alike := [nth for nth, stray in enumerate(meant) if stray]:
        advice = rename_advice(strays, backgrounds, "`truth`", (source, source))
        problems.add_each(
            alike,
            lambda nth: (
                tell(nth)[0],
                f"{tell(nth)[1]}, but {quoted(meant[nth] or '')} has labels",
            ),
            f"{advice or 'Give them the same name.'} If they are different images, add `rename: "
            "{}`.",
        )
    return bool(alike)


def _plainly(image: str) -> str:
    """Gives an id in lower case, with `_` between words, and no tool's mark or leading zeros."""
    folder, slash, stem = url_decoded(image).rpartition("/")
    image = image_id(folder + slash + _LABEL_STUDIO_PREFIX.sub("", _ROBOFLOW_SUFFIX.sub("", stem)))
    return re.sub(r"(?:[^\w/]|_)+", "_", re.sub(r"(?<!\d)0+(?=\d)", "", image.casefold()))


def _parts(plain: str) -> Iterator[str]:
    """Gives every id that is left after removing a few words from the ends of the stem."""
    folder, slash, stem = plain.rpartition("/")
    words = stem.split("_")
    for start, cut in product(range(min(len(words), _MOST_WORDS_ADDED + 1)), repeat=2):
        if part := "_".join(words[start : len(words) - cut]):
            yield folder + slash + part


def rename_advice(
    truth: Sequence[str],
    names: Sequence[str],
    role: str = "this source",
    sources: tuple[Source, Source] | None = None,
    one_sided: bool = False,
) -> str | None:
    """Offers the ``rename`` that would join names to the truth's, if there is a plain one.

    ``role`` is the source of the names as a message calls it. The offer keeps the rules that
    ``sources`` already state. With ``one_sided``, only one side's names may have to change.
    """
    if len(truth) > _MOST_NAMES or not (found := _plain_renames(list(truth), names, one_sided)):
        return None
    rules: dict[str, dict[str, str]] = {}
    for key, new, source in zip(("`truth`", role), found, sources or (None, None), strict=True):
        if new:
            rules.setdefault(key, dict((source and source.rename) or {})).update(new)
    offers = " and ".join(f"`rename: {_as_yaml(own)}` on {key}" for key, own in rules.items())
    return f"If only the names differ, set {offers}."


def _as_yaml(rules: Mapping[str, str]) -> str:
    def text(plain: str) -> str:
        return "'{}'".format(printable(plain).replace("'", "''"))

    return f"{{{', '.join(f'{text(old)}: {text(new)}' for old, new in rules.items())}}}"


def _plain_renames(
    ours: list[str], theirs: Sequence[str], one_sided: bool
) -> tuple[_Rules, _Rules] | None:
    """Gives rules for each side that join more names, without merging or unjoining any."""
    found = ImageIndex(ours).find_all(theirs)
    spare = [ours[at] for at in np.setdiff1d(np.arange(len(ours)), found).tolist()]
    lost = [theirs[at] for at in np.flatnonzero(found < 0).tolist()]
    order = 1 if len(spare) < len(lost) else -1
    few, many = (spare, lost)[::order]
    if not few or not (best := _shortest_rules(few, many, one_sided)):
        return None
    our_rules, their_rules = best[::order]
    new_ours, new_theirs = (
        list(map(Rename(our_rules), ours)),
        list(map(Rename(their_rules), theirs)),
    )
    merges = any(
        len(set(map(image_id, new))) < len(set(map(image_id, old)))
        for old, new in ((ours, new_ours), (theirs, new_theirs))
    )
    joins = ImageIndex(new_ours).find_all(new_theirs) >= 0
    is_sound = not merges and joins[found >= 0].all() and joins[found < 0].any()
    return (our_rules, their_rules) if is_sound else None


class _Shortening(NamedTuple):
    """One plain way to shorten some names: some rules, and then a cut at each end."""

    rules: _Rules
    """They include those for the two cuts."""
    prefix: str
    suffix: str
    stems: Mapping[str, None]
    """These are the names' stems, in order, with all but the cuts applied."""

    @property
    def cut(self) -> str:
        return f"{self.prefix} {self.suffix}"


def _shortest_rules(
    few: Sequence[str], many: Sequence[str], one_sided: bool
) -> tuple[_Rules, _Rules] | None:
    """Gives the shortest rules for each side that make most names of ``few`` join ``many``."""
    ranked, others = [], list(_shortenings(many, few))
    for own in _shortenings(few, many):
        sample = list(islice(own.stems, 0, None, 1 + len(own.stems) // _NAMES_TRIED))
        cores = [stem[len(own.prefix) : len(stem) - len(own.suffix)] for stem in sample]
        for other in others:
            joined = sum(
                f"{other.prefix}{core}{other.suffix}" in other.stems for core in cores if core
            )
            # With both ends cut off, any one name is like any other.
            is_chance = len(cores) == 1 and own.cut.strip() and other.cut.strip()
            is_doubtful = one_sided or is_chance or _tell_images_apart(own.cut, other.cut)
            if 2 * joined > len(cores) and not (own.rules and other.rules and is_doubtful):
                lengths = len(own.rules + other.rules), len(own.cut + other.cut)
                ranked.append((-joined / len(cores), lengths, (own.rules, other.rules)))
    return min(ranked)[2] if ranked else None


def _tell_images_apart(*cuts: str) -> bool:
    """Says whether the cut texts may distinguish images, as ``clip1`` and ``clip2`` do."""
    are_numbered = all(re.search(r"\d", cut) for cut in cuts)
    return are_numbered or are_two_splits(*re.findall(r"[^\W\d_]+", " ".join(cuts)))


def _shortenings(names: Sequence[str], others: Sequence[str]) -> Iterator[_Shortening]:
    stems, theirs = _stems(names), _stems(others)
    start = "(?<![^/])" if any("/" in name or "\\" in name for name in names) else "^"
    of_tools = tuple(_rules_of_tools(stems, start))
    tried: list[list[str]] = []
    for rules in dict.fromkeys([(), of_tools, *((*of_tools, rule) for rule in _RESPELLINGS)]):
        if (bare := list(map(Rename(rules), stems)) if rules else stems) in tried:
            continue
        tried.append(bare)
        decoded = dict.fromkeys(map(url_decoded, bare))
        endings = _added_starts(*([stem[::-1] for stem in side] for side in (bare, theirs)))
        for prefix, suffix in product(_added_starts(bare, theirs), (end[::-1] for end in endings)):
            cuts = prefix and start + re.escape(prefix), suffix and f"{re.escape(suffix)}$"
            every = (*rules, *((cut, "") for cut in cuts if cut))
            yield _Shortening(every, url_decoded(prefix), url_decoded(suffix), decoded)


def _stems(names: Sequence[str]) -> list[str]:
    return [image_id(name).rpartition("/")[2] for name in names]


def _rules_of_tools(stems: Sequence[str], start: str) -> Iterator[tuple[str, str]]:
    """Gives a rule for each mark that Roboflow or Label Studio has put on some of the names."""
    if kinds := {found[1] or "" for found in map(_ROBOFLOW_SUFFIX.search, stems) if found}:
        extension = f"_{min(kinds)}" if len(kinds) == 1 else f"_({'|'.join(sorted(kinds - {''}))})"
        if "" in kinds:
            extension = f"({extension})?" if len(kinds) > 1 else ""
        yield rf"{extension}\.rf\.\w+$", ""
    for mark in sorted({found[1] for found in map(_LABEL_STUDIO_PREFIX.search, stems) if found}):
        yield f"{start}[0-9a-f]{{8}}{mark}", ""


def _common_start(texts: list[str]) -> str:
    pairs = zip(min(texts, default=""), max(texts, default=""), strict=False)
    return "".join(char for char, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _added_starts(stems: list[str], others: list[str]) -> list[str]:
    """Gives the prefixes of every stem that a tool may have added."""
    common, theirs = map(_common_start, (stems, others))
    ends = [found.start() for found in _BETWEEN_WORDS.finditer(stems[0], 0, len(common) + 1)]
    words = [common[:end] for end in ends[:_MOST_CUTS]]
    unshared = common.removesuffix(theirs)
    starts = dict.fromkeys(["", *words, common, unshared])
    # Without some of its digits, a number would be that of another image.
    return [
        text
        for text in starts
        if not re.fullmatch(r"\d\d", stems[0][len(text) - 1 : len(text) + 1])
    ]
