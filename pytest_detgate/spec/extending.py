"""Applies the key `extends`, with which a spec inherits the keys and gates of another file."""

from __future__ import annotations

import os
from pathlib import Path

from pytest_detgate.core.errors import Place, SpecError
from pytest_detgate.core.yaml import Node, YamlList, YamlMap, load_yaml
from pytest_detgate.spec.scopes import CriteriaKeys
from pytest_detgate.spec.section import InheritedText, expanded_path

_MOST_FILES = 20
_MERGED = ("match", "video", "slices")
"""These are merged key by key, so that a spec that adds `fps` keeps the shared `confirm`."""
_ALTERNATIVES = {
    None: [{"predictions", "candidates"}],
    "match": [set(CriteriaKeys.valid_keys()), {"protocol", "max_detections"}],
}
"""A spec that states one key of such a group inherits none of the others."""


def with_extended(written: YamlMap, children: tuple[str, ...] = ()) -> YamlMap:
    """Gives the spec with the keys of every file that it extends. Raises SpecError."""
    if "extends" not in written:
        return written
    place = written.place_of("extends")
    try:
        path = expanded_path(written["extends"], Path(place.path).parent)
    except ValueError as error:
        raise SpecError(f"{place}: `extends` {error}") from None
    chain = (*children, os.path.realpath(place.path))
    if os.path.realpath(path) in chain:
        cycle = " extends ".join(str(Place(file)) for file in (*chain, str(path)))
        raise SpecError(f"{place}: `extends` forms a cycle: {cycle}. Remove one.")
    if len(chain) >= _MOST_FILES:
        raise SpecError(f"{place}: `extends` goes through more than {_MOST_FILES} files.")
    if not os.path.isfile(path):
        raise SpecError(f"{place}: `extends` names {Place(path)}, which is not a file.")
    base = _inherited(load_yaml(path), path.parent)
    if not isinstance(base, YamlMap):
        raise SpecError(f"{Place(path, 1)}: the file in `extends` must hold keys of a spec.")
    base = with_extended(base, chain)
    own = _with_defaults(written.without("extends"), base)
    for key in _MERGED:
        keys, defaults = written.get(key), base.get(key)
        if isinstance(keys, YamlMap) and isinstance(defaults, YamlMap):
            own[key] = _with_defaults(keys, defaults, key)
    if "gates" in base and "gates" in written:
        own["gates"] = _joined(base, written)
    return own


def _with_defaults(own: YamlMap, base: YamlMap, section: str | None = None) -> YamlMap:
    stated = (group for group in _ALTERNATIVES.get(section, ()) if group & own.keys())
    replaced, merged = set(own).union(*stated), own.without()
    for key in (key for key in base if key not in replaced):
        merged.put(key, base[key], base.place_of(key))
    return merged


def _inherited(node: Node, folder: Path) -> Node:
    """Marks every text with its file's folder, since any of them may be a path."""
    if isinstance(node, YamlMap):
        node.update({key: _inherited(value, folder) for key, value in node.items()})
    elif isinstance(node, YamlList):
        node[:] = [_inherited(entry, folder) for entry in node]
    elif node is not None:
        node = InheritedText(node)
        node.folder = folder
    return node


def _joined(*specs: YamlMap) -> YamlList:
    gates = YamlList()
    for spec in specs:
        if not isinstance(own := spec["gates"], YamlList):
            raise SpecError(f"{spec.place_of('gates')}: `gates` must be a list.")
        for index, gate in enumerate(own):
            gates.places[len(gates)] = own.places[index]
            gates.append(gate)
    return gates
