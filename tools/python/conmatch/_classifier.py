"""The Classifier, and the functions that open a model by its name."""

import copy
import os
import tempfile
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from conmatch import _engine, _model_files
from conmatch._errors import not_fitted
from conmatch._estimator import Estimator
from conmatch._inputs import is_path, prepare
from conmatch._labels import Labels, as_classes, likely_kind
from conmatch._listener import Callback
from conmatch._model_files import MODEL, Files
from conmatch._settings import as_path, table_of, whole_number

StrPath: TypeAlias = str | os.PathLike[str]
Images: TypeAlias = Any  # Classifier's docstring lists the forms.
Table: TypeAlias = np.recarray[Any, Any]
MAX_SUGGESTIONS = 10_000


class Classifier(Estimator):
    """An image classifier that learns from a few labels and many unlabeled images, as a scikit-learn estimator.

    Images are a uint8 array of the shape (N, H, W) or (N, H, W, C); a list of paths, Pillow images or arrays;
    or one path, such as a folder or a CSV list. Labels are whole numbers or strings, and -1 or None marks
    an image that has none.

    Parameters
    ----------
    out : path, optional
        The run's folder. Fitting again with the same data and settings resumes the run.
    recipe : str or path, optional
        A built-in recipe's name, or a TOML file. The settings win over it.
    threads : int, optional
        The CPU threads, by default all. Results do not depend on it.
    verbose : bool, default True
        Whether to show progress and notes on standard error.
    callback : callable, optional
        This gets each row of the metrics as a dict. Returning True stops the training.
    **settings
        Any of `conmatch list settings`, such as method, time, steps, init, size, holdout, flip or seed.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted, in the order of the columns of `predict_proba`.
    summary_ : dict
        The run's summary.json, with its accuracy if there is a test set.
    """

    __module__ = "conmatch"

    def __init__(
        self,
        *,
        out: StrPath | None = None,
        recipe: StrPath | None = None,
        threads: int | None = None,
        verbose: bool = True,
        callback: Callback | None = None,
        **settings: Any,
    ) -> None:
        options = {"out": out, "recipe": recipe, "threads": threads, "verbose": verbose, "callback": callback}
        super().__init__(options | settings)
        self._files: Files = {}
        self._opened: tuple[dict[str, str], _engine.Model] | None = None

    def fit(self, X: Images, y: ArrayLike | list[Any] | None = None) -> "Classifier":
        """Trains on the images, and returns this classifier. One path takes no `y`, and is read as by `--data`.

        Ctrl-C ends the present step, keeps the model of that step, and raises KeyboardInterrupt.
        """
        settings = table_of(self._params)
        recipe = "" if self.recipe is None else as_path("recipe", self.recipe)
        images, labels = prepare(X, y)
        if labels is not None and "add_labels" not in settings:
            labels.require_two_classes()
        if self.out is None:
            settings.setdefault("diagnostics", "false")  # Nobody would see them.
        if labels is not None and settings.get("no_label") in labels.names:
            raise ValueError("no_label is for CSV lists; mark those images with -1 or None")
        with tempfile.TemporaryDirectory(prefix="conmatch-") as scratch, self._listener(self.callback) as listener:
            out = Path(scratch if self.out is None else as_path("out", self.out)).absolute()
            try:
                _engine.train(out, images, recipe, settings, listener)
            finally:
                if listener.has_model:
                    self._take(out, labels)
        return self

    @property
    def classes_(self) -> NDArray[Any]:
        return np.sort(self._classes())

    def predict(self, X: Images) -> NDArray[Any]:
        """Returns each image's class. For a folder, `predict_table` also tells which file each row is."""
        labels: NDArray[Any] = self._classes()[self._predict(X)["logits"].argmax(axis=1)]
        return labels

    def predict_proba(self, X: Images) -> NDArray[np.float64]:
        """Returns a row of probabilities for each image, with the columns in the order of `classes_`."""
        return softmax(self._predict(X)["logits"])[:, np.argsort(self._classes())]

    def predict_table(self, X: Images) -> Table:
        """Returns records with `path`, `label` and `confidence`, and `familiarity` if the model has a reference."""
        columns = self._predict(X, with_familiarity=True)
        logits = columns.pop("logits")
        labels = self._classes()[logits.argmax(axis=1)]
        return records(path=columns.pop("path"), label=labels, confidence=softmax(logits).max(axis=1), **columns)

    def transform(self, X: Images) -> NDArray[np.float32]:
        """Returns the backbone's embedding of each image, as (N, features)."""
        with self._listener() as listener:
            return self._model().embed(prepare(X)[0], listener)

    def score(self, X: Images, y: ArrayLike | list[Any] | None = None, sample_weight: ArrayLike | None = None) -> float:
        """Returns the accuracy from 0 to 1, over the images that have a label. One path is scored on its test set."""
        images, labels = prepare(X, y)
        if labels is None and sample_weight is not None:
            raise ValueError("sample_weight needs an array or a list of images, and not one path")
        if labels is not None and not labels.names:
            raise ValueError("no image has a label, so there is nothing to score")
        with self._listener() as listener:
            if labels is None:
                return self._model().evaluate(as_path("the images", X), listener) / 100
            guesses = self._model().predict(images, False, listener)["logits"].argmax(axis=1)
        codes = np.array(labels.codes)
        weights = np.ones(len(codes)) if sample_weight is None else np.asarray(sample_weight, float)
        if weights.shape != codes.shape:
            raise ValueError(f"there are {len(codes)} images, and sample_weight has the shape {weights.shape}")
        if not (np.all(weights >= 0) and 0 < weights[codes >= 0].sum() < np.inf):
            raise ValueError("sample_weight must be finite, not negative, and above 0 for some labeled image")
        if not set(labels.names) & set(self._names):
            raise ValueError(f"the labels, such as '{labels.names[0]}', are none of the classes {self.classes_}")
        is_right = np.array(self._names)[guesses] == np.array(labels.names)[codes]
        return float(np.average(is_right[codes >= 0], weights=weights[codes >= 0]))

    def suggest(self, X: Images, count: int, y: ArrayLike | list[Any] | None = None) -> Table:
        """Chooses `count` images to label next, as records with `index` and `path`.

        It skips those that `y` labels, and those that were labeled in training. A fitted classifier adds its
        `label` and `confidence`. Before `fit`, the backbone of `init` chooses.
        """
        count = whole_number("count", count, 1, MAX_SUGGESTIONS)
        seed = whole_number("seed", self.seed or 0, 0, 2**31 - 1)
        images, _ = prepare(X, y)
        with self._listener() as listener:
            model = self._model_or_backbone()
            columns = model.suggest(images, count, seed, listener)
        chosen = {"index": np.array(columns["index"], int), "path": np.array(columns["path"], str)}
        if not model.classes():
            return records(**chosen)
        classes = self._classes() if self._files else as_classes(model.classes(), None)
        return records(**chosen, label=classes[columns["guess"]], confidence=columns["confidence"])

    def audit(self, X: Images, y: ArrayLike | list[Any] | None = None) -> Table:
        """Judges each label by the other images, and returns records with the likeliest mistakes first.

        They have `index`, `path`, `label`, `suggested`, `score`, and `duplicate_of`, which is the index of a
        near-duplicate or -1. Before `fit`, the backbone of `init` judges.
        """
        images, labels = prepare(X, y)
        if labels is not None:
            labels.require_two_classes()
        with self._listener() as listener:
            columns = self._model_or_backbone().audit(images, listener)
        classes = as_classes(columns.pop("classes"), labels.kind if labels else None)
        return records(**columns | {name: classes[columns[name]] for name in ("label", "suggested")})

    def save(self, path: StrPath) -> None:
        """Writes a folder that `load` and the program open, or the model alone if the name ends in .safetensors."""
        files = dict(self._fitted_files())
        if self._kind not in (None, likely_kind(self._names)):
            files[MODEL] = _model_files.with_label_kind(files[MODEL], str(self._kind))
        target = Path(as_path("save", path))
        if target.suffix in (".onnx", ".pkl", ".pickle", ".joblib", ".pt", ".pth"):
            raise ValueError(f"save writes no {target.suffix}; name a folder or a .safetensors, or see export_onnx")
        _model_files.write(files, target)

    def export_onnx(self, path: StrPath) -> None:
        """Writes the model as `conmatch export` does. The file's metadata give the order of its classes."""
        target = Path(as_path("export_onnx", path))
        if target.suffix == ".safetensors":
            raise ValueError(f"{target} is a name for weights; use one that ends in .onnx, or call save")
        with _model_files.on_disk(self._fitted_files()) as folder, self._listener() as listener:
            _engine.write_onnx(folder, target, listener)

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._files)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_opened": None}

    def _take(self, source: Path, labels: Labels | None) -> None:
        files = _model_files.read(source)
        names = _model_files.class_names(files[MODEL])
        if labels is not None and self.out is not None and len(names) == len(labels.names):
            if set(names) != set(labels.names):
                raise ValueError(f"{source} holds a finished run with the classes {names}; choose another out")
        self._files = files
        self._opened = None
        self._names = names
        self._kind = labels.kind if labels and labels.names else _model_files.label_kind(files[MODEL])
        self.summary_ = _model_files.read_summary(source)

    def _fitted_files(self) -> Files:
        if not self._files:
            raise not_fitted()
        return self._files

    def _classes(self) -> NDArray[Any]:
        """Returns the classes in the order of the model's logits."""
        self._fitted_files()
        return as_classes(self._names, self._kind)

    def _model_settings(self, *more: str) -> dict[str, str]:
        return table_of({name: self._params[name] for name in ("device", "precision", *_engine.reading_keys(), *more)})

    def _model(self) -> _engine.Model:
        settings = self._model_settings()
        if self._opened is None or self._opened[0] != settings:
            with _model_files.on_disk(self._fitted_files()) as folder, self._listener() as listener:
                self._opened = (settings, _engine.Model(str(folder), settings, False, listener))
        return self._opened[1]

    def _model_or_backbone(self) -> _engine.Model:
        if self._files or self.init is None:
            return self._model()
        with self._listener() as listener:
            return _engine.Model(as_path("init", self.init), self._model_settings("size"), True, listener)

    def _predict(self, X: Images, with_familiarity: bool = False) -> dict[str, Any]:
        with self._listener() as listener:
            return self._model().predict(prepare(X)[0], with_familiarity, listener)


def softmax(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def records(**columns: Any) -> Table:
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    return np.rec.fromarrays(list(arrays.values()), [(name, array.dtype) for name, array in arrays.items()])


def load(path: StrPath, **keywords: Any) -> Classifier:
    """Opens a run's folder, a saved folder or a model file. The keywords are Classifier's, such as `device`."""
    classifier = Classifier(**keywords)
    source = as_path("load", path)
    settings = classifier._model_settings()
    with classifier._listener() as listener:
        model = _engine.Model(source, settings, False, listener)
    classifier._take(Path(source), None)
    classifier._opened = (settings, model)
    return classifier


def suggest(model: Classifier | StrPath, X: Images, count: int, y: Any = None, **keywords: Any) -> Table:
    """Does what `Classifier.suggest` does, with a classifier, a run or a backbone such as facebook/dinov2-small."""
    return _classifier_for(model, keywords).suggest(X, count, y)


def audit(model: Classifier | StrPath, X: Images, y: Any = None, **keywords: Any) -> Table:
    """Does what `Classifier.audit` does, with a classifier, a run or a backbone such as facebook/dinov2-small."""
    return _classifier_for(model, keywords).audit(X, y)


def _classifier_for(model: object, keywords: dict[str, Any]) -> Classifier:
    if isinstance(model, Classifier):
        return copy.copy(model).set_params(**keywords) if keywords else model  # A copy opens the model again.
    if not is_path(model):
        raise TypeError(f"the model must be a Classifier, a run or a backbone's name, not {type(model).__name__}")
    return Classifier(init=model, **keywords)
