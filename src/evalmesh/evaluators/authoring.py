"""The names for writing an evaluator, which users import from here along with the built-ins."""

from evalmesh.core.authoring import Evaluator, evaluator
from evalmesh.core.errors import Skip
from evalmesh.core.outcome import Score, ScoreStatus

__all__ = ["Evaluator", "Score", "ScoreStatus", "Skip", "evaluator"]
