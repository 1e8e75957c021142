"""scikit-learn's protocol for parameters and tags, without a dependency on scikit-learn."""
# mypy: disable-error-code="import-not-found,import-untyped"

from typing import Any, TypeVar

from conmatch._listener import Callback, Listener
from conmatch._settings import MAX_THREADS, OPTIONS, SETTINGS, require_known, whole_number

Self = TypeVar("Self", bound="Estimator")
DEFAULTS: dict[str, Any] = dict.fromkeys([*OPTIONS, *SETTINGS]) | {"verbose": True}


class Estimator:
    """The parameters read and write as attributes, apart from the setting `fit`, which is also a method."""

    _estimator_type = "classifier"  # scikit-learn before 1.6 reads this in place of the tags.
    _params: dict[str, Any]

    def __init__(self, params: dict[str, Any]) -> None:
        for name in params:
            require_known(name, TypeError)
        self._params = DEFAULTS | params

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Returns every keyword. A setting that is None has its default."""
        return DEFAULTS | self._params

    def set_params(self: Self, **params: Any) -> Self:
        """Changes keywords, and returns this estimator."""
        for name in params:
            require_known(name, ValueError)
        self._params = self._params | params
        return self

    def __getattr__(self, name: str) -> Any:
        if name in DEFAULTS:
            return self.get_params()[name]
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in DEFAULTS and name != "fit":
            self.set_params(**{name: value})
        else:
            super().__setattr__(name, value)

    def __repr__(self) -> str:
        changed = (f"{name}={value!r}" for name, value in self._params.items() if value is not DEFAULTS.get(name))
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=False),
            classifier_tags=ClassifierTags(),
            transformer_tags=TransformerTags(preserves_dtype=[]),
            input_tags=InputTags(two_d_array=False, three_d_array=True, string=True),
        )

    def _listener(self, callback: Callback | None = None) -> Listener:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback takes a function of one dict, not {type(callback).__name__}")
        threads = 0 if self.threads is None else whole_number("threads", self.threads, 1, MAX_THREADS)
        return Listener(threads, bool(self.verbose), callback)
