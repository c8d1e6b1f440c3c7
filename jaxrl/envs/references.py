"""The text by which a run records an environment or a wrapper that was given as a Python object.

An importable function or class is `module:name`. Anything else is `<label digest>`.
"""

import pickle
import re
import sys
from collections.abc import Callable
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, Self

import cloudpickle

from jaxrl.envs.fingerprint import Fingerprint, has_env_methods, is_importable
from jaxrl.envs.instances import EnvTemplate
from jaxrl.errors import UserError, format_suggestion, import_user_module

# A Gymnasium wrapper class, a function from an environment to one, or either as `module:name`.
type WrapperLike = str | Callable[[Any], Any]

_SCRIPT_MEMBER = re.compile(r"<__main__:(\w+) \w+>")


class ObjectReference(str):
    """The text that a run records for a Python object, together with that object.

    jaxrl makes one for each environment or wrapper that cannot be imported. Make one yourself to
    state that an object is the one that a stored run recorded, although their hashes differ.

    Args:
        text: The text in the run's config.json, such as `<Maze 3fa2b1c4d5e6>`.
        target: The environment, factory or wrapper.
    """

    def __new__(cls, text: str, target: Any) -> Self:
        reference = super().__new__(cls, text)
        reference.target = target
        return reference

    @cached_property
    def target(self) -> Any:
        """The object. After a transfer to another process, it is restored on first use."""
        payload, digest = self._serialized
        target = pickle.loads(payload)
        if digest and Fingerprint(target).digest != digest:
            raise self._make_transfer_error("pickling it loses some of its attributes")
        return target

    @cached_property
    def template(self) -> EnvTemplate:
        """For an instance, its source of copies. Finding it reads the whole instance."""
        return EnvTemplate(self.target)

    def __reduce__(self) -> tuple[Any, ...]:
        return str.__new__, (ObjectReference, str(self)), {"_serialized": self._serialized}

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @cached_property
    def _serialized(self) -> tuple[bytes, str | None]:
        """The pickled object, and for an instance, the hash that it must have when restored."""
        try:
            payload = cloudpickle.dumps(self.target)
        except Exception as error:  # an attribute may refuse in any way
            raise self._make_transfer_error(error) from error
        is_instance = has_env_methods(type(self.target))
        return payload, Fingerprint(self.target).digest if is_instance else None

    def _make_transfer_error(self, cause: object) -> UserError:
        return UserError(
            f"Cannot send {self} to another process: {cause}. Pass a function that builds it."
        )


def make_object_reference(target: Any) -> ObjectReference:
    """Returns `<label digest>` for any object."""
    return ObjectReference(f"<{_get_label(target)} {Fingerprint(target).digest}>", target)


def find_import_name(member: Any) -> str | None:
    """Returns `module:name` with the outermost package that exports `member`, or None."""
    if not is_importable(member):
        return None
    modules = accumulate(member.__module__.split("."), "{}.{}".format)
    return next(
        f"{module}:{member.__qualname__}"
        for module in modules
        if getattr(sys.modules.get(module), member.__qualname__, None) is member
    )


def find_script_member(text: str) -> ObjectReference | None:
    """Returns the function or class of the running script that `text` records, if it has it."""
    match = _SCRIPT_MEMBER.fullmatch(text)
    if not match or match[1] not in vars(sys.modules["__main__"]):
        return None
    reference = make_object_reference(vars(sys.modules["__main__"])[match[1]])
    return reference if reference == text else None


def is_object_text(text: str) -> bool:
    """Returns whether `text` records an object, as opposed to naming one."""
    return isinstance(text, ObjectReference) or text.startswith("<")


def find_object(text: str, parameter: str) -> ObjectReference:
    """Returns the object that `text` records, or raises `UserError` that asks for `parameter`."""
    if isinstance(text, ObjectReference):
        return text
    if reference := find_script_member(text):
        return reference
    raise UserError(
        f"This run was trained with {text}, which cannot be imported. In Python, pass that object "
        f"again in {parameter}=. On the command line, name it with --{parameter} module:name."
    )


def get_wrapper_reference(wrapper: object) -> str:
    """Returns the one spelling of a wrapper that is stored in a run's config."""
    if isinstance(wrapper, str):
        return wrapper if is_object_text(wrapper) else re.sub(r"^\./|\.py(?=:)", "", wrapper)
    if not callable(wrapper):
        raise UserError(
            f"A wrapper must be a class, a function or module:Wrapper, not {wrapper!r}. To give it "
            "arguments, use functools.partial."
        )
    return find_import_name(wrapper) or make_object_reference(wrapper)


def get_wrapper_module(reference: str) -> str | None:
    """Returns the module whose code `load_wrapper` would run, without importing anything."""
    if is_object_text(reference):
        return "__main__" if find_script_member(reference) else None
    module_name, _, _ = reference.rpartition(":")
    return module_name


def load_wrapper(wrapper: WrapperLike) -> Callable[[Any], Any]:
    """Returns the class or function that `wrapper` is, records or names."""
    if not isinstance(wrapper, str):
        return wrapper
    if is_object_text(wrapper):
        return find_object(wrapper, "wrappers").target
    module_name, _, name = wrapper.rpartition(":")
    if not module_name:
        raise UserError(
            f"--wrappers takes module:Wrapper, as in gymnasium.wrappers:FlattenObservation, not "
            f"{wrapper!r}."
        )
    module = import_user_module(module_name)
    if not callable(getattr(module, name, None)):
        suggestion = format_suggestion(name, vars(module))
        raise UserError(f"{module_name} has no wrapper {name!r}.{suggestion}")
    return getattr(module, name)


def _get_label(target: Any) -> str:
    name = getattr(target, "__name__", "")
    if name and vars(sys.modules["__main__"]).get(name) is target:
        return f"__main__:{name}"
    if isinstance(target, partial):
        return _get_label(target.func).removeprefix("__main__:")
    if env_id := getattr(getattr(target, "spec", None), "id", None):
        return env_id
    return name.strip("<>") or type(getattr(target, "unwrapped", target)).__name__
