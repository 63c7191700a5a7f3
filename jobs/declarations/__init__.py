"""The catalogue as one document, whose records refer to each other by name."""

from jobs.declarations.applying import Outcome, apply
from jobs.declarations.exporting import export

__all__ = ["Outcome", "apply", "export"]
