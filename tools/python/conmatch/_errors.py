"""The exceptions that are not Python's own."""

import sys


class Error(RuntimeError, ValueError):
    """The engine cannot use a file, the data or the machine. A wrong setting is a plain ValueError."""

    __module__ = "conmatch"


class NotFittedError(ValueError, AttributeError):
    """This stands in for scikit-learn's exception in a program that does not use scikit-learn."""


def not_fitted() -> Exception:
    kind: type[Exception] = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
    return kind("this Classifier is not fitted yet; call fit, or open a model with conmatch.load")
