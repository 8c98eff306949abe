"""The base of the classes in jaxops.augment, which pickles name by that module."""

import abc
import copyreg
import dataclasses
import functools
import pkgutil
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxops._src.arguments import Unstated

_PUBLIC_MODULE = "jaxops.augment"
DICT_VERSION = 1
_SIZED_BY_A_PAIR = ("CenterCrop", "RandomCrop", "RandomResizedCrop", "Resize")
_INSTEAD_OF_ARGUMENT = {
    "p": "To run a step only sometimes, write RandomApply([step], p).",
    "height": "A height and a width are one argument: size=(height, width).",
    "border_mode": 'A step that shows what lies past the edge takes padding_mode="reflect".',
    "fill_mask": "Give that to the mask, as in Mask(masks, fill=255).",
    "bbox_params": "Give the format to the boxes, as in Boxes(boxes, format='xywh'), and min_area "
    "and min_visibility to a step SanitizeBoundingBoxes(...).",
    "keypoint_params": "Pass Keypoints(points) in the dict beside the images.",
    "additional_targets": "Pass each in the dict beside the images, as Image(...) or Mask(...).",
}


class _PublicType(abc.ABCMeta):
    """Lets a pickle name a class by its public name, wherever its code is."""

    def __setattr__(cls, name: str, value: Any) -> None:
        super().__setattr__(name, _with_advice(value) if name == "__init__" else value)
        # Hydra turns a dataclass in a list into a config, and refuses most types of fields. By
        # now the fields have their types, which is where signatures take them from.
        if name == "__dataclass_fields__":
            cls.__annotations__ = dict.fromkeys(value, Any)


def _with_advice(init: Callable[..., None]) -> Callable[..., None]:
    """Refuses the calls that Albumentations' users write, and that mean nothing or else here."""
    names = init.__code__.co_varnames[: init.__code__.co_argcount + init.__code__.co_kwonlyargcount]

    @functools.wraps(init)
    def checked(self: Any, *args: Any, **kwargs: Any) -> None:
        op = type(self).__name__
        for name, advice in _INSTEAD_OF_ARGUMENT.items():
            if name in kwargs and name not in names:
                raise TypeError(f"{op}: it has no argument {name}. {advice}")
        sides = (
            [x for x in args[:2] if type(x) is int and x >= 16] if op in _SIZED_BY_A_PAIR else []
        )
        if len(sides) == 2 and 2 * sides[1] >= sides[0]:
            raise TypeError(
                f"{op}: a height and a width are one argument, so write {op}({tuple(sides)})."
                + " For so wide a padding, pass it by name." * ("padding" in names)
            )
        init(self, *args, **kwargs)

    return checked


def unconfigured(values: Iterable[Any]) -> tuple[Any, ...]:
    """With each object that Hydra has turned into a config as it was before."""

    def restored(value: Any) -> Any:
        is_config = type(value).__module__.startswith("omegaconf.")
        return sys.modules["omegaconf"].OmegaConf.to_object(value) if is_config else value

    return tuple(map(restored, values))


def public_class(name: str) -> Any:
    """None if jaxops.augment has none of that name."""
    found = getattr(sys.modules[_PUBLIC_MODULE], name, None)
    return found if isinstance(found, _PublicType) else None


def _pickled_name(cls: type) -> Any:
    if public_class(cls.__name__) is not cls:
        return cls.__qualname__
    return pkgutil.resolve_name, (f"{_PUBLIC_MODULE}:{cls.__name__}",)


copyreg.pickle(_PublicType, _pickled_name)


class Options(metaclass=_PublicType):
    """A class of jaxops.augment, as a rule a frozen dataclass.

    A pickle holds its fields as they were stored, so a new field needs a plain default.
    """

    def __getstate__(self) -> dict[str, Any]:
        """A field that the user didn't state is left to the class's default."""
        return {name: x for name, x in vars(self).items() if not isinstance(x, Unstated)}

    def to_dict(self) -> dict[str, Any]:
        """Plain lists and dicts, for JSON or YAML, from which `from_dict` builds its equal."""
        return {"version": DICT_VERSION, **as_plain(self)}

    def _given(self) -> dict[str, Any]:
        return {x.name: getattr(self, x.name) for x in dataclasses.fields(self)}  # type: ignore[arg-type]

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _set(self, **fields: Any) -> None:
        """Stores the checked, hashable form of arguments."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)


def as_plain(value: Any) -> Any:
    if isinstance(value, Options):
        if public_class(value._name) is not type(value):
            raise TypeError(
                f"to_dict: {value._name} is no step of jaxops, so no config can name it"
            )
        stated = {name: x for name, x in value._given().items() if not isinstance(x, Unstated)}
        return {"type": value._name, **{name: as_plain(x) for name, x in stated.items()}}
    if isinstance(value, tuple | list):
        return list(map(as_plain, value))
    if isinstance(value, type):
        return np.dtype(value).name
    if not isinstance(value, str | int | float | None):
        raise TypeError(
            f"to_dict: a config holds no code and no arrays, but this has {value!r:.80}. Pickle it "
            "instead, or add that step after from_dict."
        )
    return value
