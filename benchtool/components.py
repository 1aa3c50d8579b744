"""References to models, encoders, checks and objectives: built-in names, FILE.py:Name, or live objects."""

import copy
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any, Self

from benchtool import user_code
from benchtool.digests import compute_digest
from benchtool.errors import BenchtoolError, format_list
from benchtool.object_hashing import UNHASHABLE_PREFIX, hash_named_files, hash_object

_live_objects: dict[str, Any] = {}
"""The classes and instances that were passed to this process, by digest."""
_original_digests: dict[tuple[int, str], str] = {}
"""By a live object's id and its digest after benchtool called it, the digest that it had before."""


@dataclass(frozen=True)
class Component:
    """A serialisable reference to a class, a function or an instance. Nothing is imported until `load`."""

    name: str
    location: str = ""
    """`module:Name`, or `FILE.py:Name` with an absolute path. Empty for an object that is only in memory."""
    object_digest: str = ""
    """For a live class or instance, the digest of its state, which its file may no longer match."""
    class_digest: str = ""
    """For a live class or instance, the digest of the class alone."""

    @classmethod
    def resolve(cls, reference: Any, role: str, built_in: Mapping[str, str] | None = None) -> Self:
        """The component that the user named or passed. `built_in` maps short names to locations."""
        if isinstance(reference, cls):
            return reference
        if not isinstance(reference, str):
            return cls._from_object(reference, built_in or {})
        if built_in and reference in built_in:
            return cls(reference, built_in[reference])
        if not is_reference(reference):
            choices = f"Choose from: {format_list(built_in, 40)}. " if built_in else ""
            raise BenchtoolError(
                f"There is no {role} {reference!r}. {choices}For your own, write FILE.py:Name."
            )
        module, _, name = reference.rpartition(":")
        if not module.endswith(".py"):
            return cls(reference, reference)
        return cls(f"{Path(module).name}:{name}", f"{Path(module).expanduser().resolve()}:{name}")

    @classmethod
    def _from_object(cls, value: Any, built_in: Mapping[str, str]) -> Self:
        if inspect.isfunction(value):
            return cls._from_function(value)
        is_class = isinstance(value, type)
        value_class = value if is_class else type(value)
        location = f"{value_class.__module__}:{value_class.__qualname__}"
        if is_class and (names := [name for name in built_in if built_in[name] == location]):
            return cls(names[0], location)
        file = getattr(sys.modules.get(value_class.__module__), "__file__", None)
        is_importable = (
            is_class and file and value_class.__module__ != "__main__" and "." not in value.__qualname__
        )
        object_digest = _register_live_object(value)
        return cls(
            value.__qualname__ if inspect.ismethod(value) else value_class.__name__,
            f"{file}:{value_class.__name__}" if is_importable else "",
            object_digest,
            object_digest if is_class else hash_object(value_class),
        )

    @classmethod
    def _from_function(cls, function: FunctionType) -> Self:
        """Its `class_digest` covers the code alone, so one closure does not supersede another."""
        module, name = sys.modules.get(function.__module__), function.__name__
        file = getattr(module, "__file__", None) if function.__module__ != "__main__" else None
        is_importable = file and getattr(module, name, None) is function
        return cls(
            name.strip("<>"),
            f"{file}:{name}" if is_importable else "",
            _register_live_object(function),
            "" if name == "<lambda>" else hash_object(function.__code__),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_component, (astuple(self), self.live_object)

    @property
    def live_object(self) -> Any:
        """The class or instance that was passed, if this process has it."""
        return _live_objects.get(self.object_digest)

    @property
    def is_built_in(self) -> bool:
        return self.location.startswith("benchtool.")

    @property
    def is_python_object(self) -> bool:
        """Whether it refers to a Python object. A model behind a server or on the hub has only a name."""
        return bool(self.location or self.object_digest)

    @property
    def module_reference(self) -> str:
        return self.location.rpartition(":")[0]

    @cached_property
    def code_digest(self) -> str:
        """A digest of the user's source files. Empty if there are none."""
        return user_code.compute_code_digest(self._source_files) if self._source_files else ""

    @cached_property
    def source_digest(self) -> str:
        """`code_digest`, combined with the digests of any data files that the source names."""
        file_digests = {
            file_digest
            for file in self._source_files
            for directory in (Path.cwd(), file.parent)
            for file_digest in hash_named_files(user_code.parse_source(file).strings, directory)
        }
        return compute_digest(self.code_digest, sorted(file_digests)) if file_digests else self.code_digest

    @cached_property
    def _source_files(self) -> list[Path]:
        if self.is_built_in or not self.location:
            return []
        return user_code.find_source_files(*user_code.find_module_file(self.module_reference))

    def is_mutated(self) -> bool:
        """Whether the live instance's state has changed since its digest was computed."""
        is_instance = self.live_object is not None and not isinstance(self.live_object, type)
        is_hashable = not self.object_digest.startswith(UNHASHABLE_PREFIX)
        return is_instance and is_hashable and hash_object(self.live_object) != self.object_digest

    def load(self, base_class: type) -> Any:
        """The class or instance, which must derive from `base_class`. An edited file is executed again."""
        value = self.load_object(
            lambda member: _derives_from(member, base_class) and member is not base_class, base_class.__name__
        )
        if not _derives_from(value, base_class):
            raise BenchtoolError(f"{self.name} must be a subclass of benchtool.{base_class.__name__}.")
        return value

    def load_object(self, is_candidate: Callable[[Any], bool] = callable, kind: str = "function") -> Any:
        """The object, of any type. If it is absent, the error lists the candidates, or says `no {kind}`."""
        if self.live_object is not None:
            return self.live_object
        module = user_code.load_module(self.module_reference, self.source_digest)
        name = self.location.rpartition(":")[2]
        if (value := getattr(module, name, None)) is None:
            candidates = [member_name for member_name, member in vars(module).items() if is_candidate(member)]
            raise BenchtoolError(
                f"{self.module_reference} has no {name}. It has: {format_list(candidates) or f'no {kind}'}."
            )
        return value

    @contextmanager
    def track_state(self) -> Iterator[None]:
        """Let the live object keep its identity if the block changes its state.

        A function that counts its calls, draws random numbers or loads a network on first use does so.
        """
        try:
            yield
        finally:
            if self.live_object is not None:
                _original_digests[id(self.live_object), hash_object(self.live_object)] = self.object_digest

    def instantiate(self, base_class: type) -> Any:
        """A new instance, or a shallow copy of the live one, so that `Encoder.load` leaves it unchanged."""
        value = self.load(base_class)
        return value() if isinstance(value, type) else copy.copy(value)

    def with_file(self, file: Path) -> Self:
        return replace(self, location=f"{file}:{self.location.rpartition(':')[2]}")


def is_reference(text: str) -> bool:
    """Whether `text` has the form FILE.py:Name or module:Name."""
    module, _, name = text.rpartition(":")
    return name.isidentifier() and (module.endswith(".py") or all(map(str.isidentifier, module.split("."))))


def resolve_reference(value: Any, directory: Path) -> Any:
    """A FILE.py:Name with its path resolved against `directory`. Any other value is returned unchanged."""
    return (
        str(directory / value)
        if isinstance(value, str) and ".py:" in value and is_reference(value)
        else value
    )


def _register_live_object(value: Any) -> str:
    """Keep `value` for `Component.live_object`, and return its digest."""
    digest = hash_object(value)
    _live_objects[digest := _original_digests.get((id(value), digest), digest)] = value
    return digest


def _restore_component(fields: tuple[str, ...], live_object: Any) -> Component:
    component = Component(*fields)
    if live_object is not None:
        _live_objects[component.object_digest] = live_object
    return component


def _derives_from(value: object, base_class: type) -> bool:
    return issubclass(value, base_class) if isinstance(value, type) else isinstance(value, base_class)
