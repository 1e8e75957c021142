"""Trains image classifiers from a few labels and many unlabeled images.

>>> model = conmatch.Classifier(method="conmatch-p", time="5m").fit(images, labels)  # -1 or None: no label
>>> model = conmatch.Classifier(init="facebook/dinov2-small").fit("photos")
>>> conmatch.load("runs/photos").predict_proba(["a.jpg", "b.jpg"])
"""

from conmatch._classifier import Classifier, audit, load, suggest
from conmatch._engine import version as __version__
from conmatch._errors import Error

__all__ = ["Classifier", "Error", "__version__", "audit", "load", "suggest"]
