"""What a model got right and wrong on a validation set, for any class, size and slice."""

from pytest_detgate.outcomes.model import Outcomes
from pytest_detgate.outcomes.scopes import Ranking, Scope, Selection

__all__ = ["Outcomes", "Ranking", "Scope", "Selection"]
