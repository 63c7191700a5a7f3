"""The catalogue as one document, whose records refer to each other by name."""

from jobs.apply.applying import apply
from jobs.apply.exporting import export
from jobs.apply.outcomes import Outcome

__all__ = ["Outcome", "apply", "export"]
