"""The one unpickler. It builds plain data and NumPy arrays, and runs nothing from the file.

A file never gets hold of a real class or function, NumPy's included: each global that it may
name is a `_Global` with a small constructor of ours behind it, and any other an `Unknown`.
"""

from __future__ import annotations

import math
import pickle
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import IO, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

_TORCH_TYPES = {
    "Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": "bfloat16", "Long": "<i8",
    "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?",
    "ComplexFloat": "<c8", "ComplexDouble": "<c16", "QInt8": "i1", "QUInt8": "u1", "QInt32": "<i4",
}  # fmt: skip


class Refused(Exception):
    """The file asks for something that we don't build."""


@dataclass(eq=False)
class Unknown:
    """This is an inert placeholder for an object that we don't build, such as a scheduler.

    Its arguments and state are dropped. If it was a kind of dict, its `items` take its place.
    """

    name: str
    items: dict[Any, Any] = field(default_factory=dict, repr=False)


@dataclass(eq=False)
class Storage:
    """This stands for a torch storage. Its reader sets `data` once it has found the bytes."""

    kind: str
    data: NDArray[Any] | None = None

    @property
    def item_size(self) -> int:
        return 2 if self.kind == "bfloat16" else np.dtype(self.kind).itemsize

    def fill(self, raw: bytes | bytearray | memoryview) -> None:
        if self.kind == "bfloat16":
            self.data = (np.frombuffer(raw, "<u2").astype(np.uint32) << 16).view(np.float32)
        else:
            self.data = np.frombuffer(raw, self.kind)


@dataclass(eq=False)
class _Global:
    name: str
    call: Callable[..., Any]


@dataclass(eq=False)
class _Pending:
    """This object is finished only after its state, or its storage, has been read."""

    finish: Callable[[Any], Any]
    state: Any = None


class ScriptObject(dict[str, Any]):
    """This holds the attributes of a TorchScript module."""


def _tensor(storage: Storage, offset: int, shape: Any, strides: Any, *_: Any) -> _Pending:
    def finish(_: None) -> NDArray[Any]:
        data = storage.data
        if data is None or not all(type(n) is int and n >= 0 for n in (offset, *shape, *strides)):
            raise ValueError("a tensor has no data or a negative size")
        if math.prod(shape) > 64 * max(data.size, 1 << 14):
            raise ValueError("a tensor is far larger than its data")
        if 0 in shape:
            return np.zeros(shape, data.dtype)
        if offset + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) >= data.size:
            raise ValueError("a tensor reaches past the end of its data")
        steps = [stride * data.itemsize for stride in strides]
        return np.lib.stride_tricks.as_strided(data[offset:], shape, steps, writeable=False)

    return _Pending(finish)


def _dtype(code: str, *_: Any) -> _Pending | Unknown:
    if not re.fullmatch(r"[biufcUS]\d{1,4}", code):
        return Unknown(f"an array of type {code[:20]}")
    return _Pending(lambda state: np.dtype(code).newbyteorder(state[1] if state else "="))


def _array(state: Any) -> NDArray[Any] | Unknown:
    shape, dtype, fortran, raw = state[-4:]
    if isinstance(dtype, Unknown):
        return dtype
    if not isinstance(dtype, np.dtype):
        raise ValueError("an array has no type")
    raw = raw.encode("latin1") if isinstance(raw, str) else raw  # as Python 2 wrote it
    return np.frombuffer(raw, dtype).reshape(shape, order="F" if fortran else "C").copy()


def _scalar(state: Any) -> Any:
    array = _array(state)
    return array if isinstance(array, Unknown) else array[()]


def _attributes(*_: Any) -> _Pending:
    return _Pending(lambda state: state)


def _first(value: Any, *_: Any) -> Any:
    return value


def _pairs(items: Any = ()) -> dict[Any, Any]:
    return {_key(key): value for key, value in items}


def _key(key: Any, depth: int = 0) -> Any:
    """Make a key safe to hash. Deeply nested tuples would overflow the stack or take for ever."""
    if isinstance(key, tuple):
        if depth > 1 or len(key) > 64:
            return Unknown("a deeply nested key")
        return tuple(_key(part, depth + 1) for part in key)
    # A set or a tensor can be a key, but not the list or array that we make of it.
    return key if isinstance(key, Hashable) else Unknown("a key that is no plain value")


_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": _pairs,
    "builtins.set": lambda items=(): list(items),
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),
    "builtins.bytes": lambda: b"",
    "argparse.Namespace": _attributes,
    "numpy.dtype": _dtype,
    "numpy.ndarray": _attributes,
    "numpy.core.multiarray._reconstruct": lambda *_: _Pending(_array),
    "numpy.core.multiarray.scalar": lambda dtype, raw: _Pending(_scalar, ((), dtype, False, raw)),
    "numpy.core.numeric._frombuffer": lambda raw, dtype, shape, order, *_: _Pending(
        _array, (shape, dtype, order == "F", raw)
    ),
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
    "torch.Size": _first,
    "torch.device": _first,
    "torch.torch_version.TorchVersion": _first,
    "torch.jit._pickle.restore_type_tag": _first,
    **{f"torch.jit._pickle.build_{k}list": _first for k in ("int", "double", "bool", "tensor")},
}


class Unpickler(pickle._Unpickler):
    """This is Python's own opcode loop with our constructors. The C one can't be restricted so."""

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, Storage] = {}

    def find_class(self, module: str, name: str) -> _Global | Unknown:
        module = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        full = f"{module}.{name}"
        if module.partition(".")[0] == "__torch__":
            return _Global(full, lambda: _Pending(ScriptObject, {}))
        return _Global(full, _CONSTRUCTORS[full]) if full in _CONSTRUCTORS else Unknown(full[:160])

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] != "storage":  # the class of a whole module, in the pre-zip format
            return pid[1]
        # Newer types, such as float8, lie in storages of plain bytes.
        kind = _TORCH_TYPES.get(pid[1].name.removeprefix("torch.").removesuffix("Storage"), "u1")
        return self.storages.setdefault(_key(pid[2]), Storage(kind))

    def _call(self) -> None:
        arguments, called = self.stack.pop(), self.stack.pop()
        if not isinstance(called, _Global | Unknown) or not isinstance(arguments, tuple):
            raise ValueError("it calls something that is no class")
        made = called.call(*arguments) if isinstance(called, _Global) else Unknown(called.name)
        self.stack.append(made)

    def _call_with_keywords(self) -> None:
        self.stack.pop()
        self._call()

    def _build(self) -> None:
        state = self.stack.pop()
        if isinstance(self.stack[-1], _Pending):  # a state dict's own attributes are dropped
            self.stack[-1].state = state

    def _set_items(self, items: list[Any]) -> None:
        top = self.stack[-1]
        table = top.items if isinstance(top, Unknown) else top
        dict.update(table, _pairs(zip(items[::2], items[1::2], strict=True)))

    def _extend(self, items: list[Any]) -> None:
        if not isinstance(self.stack[-1], Unknown):
            list.extend(self.stack[-1], items)

    def _set_item(self) -> None:
        value, key = self.stack.pop(), self.stack.pop()
        self._set_items([key, value])

    def _dict(self) -> None:
        items = self.pop_mark()  # type: ignore[attr-defined]
        self.stack.append({})
        self._set_items(items)

    def _frozenset(self) -> None:
        items = self.pop_mark()  # type: ignore[attr-defined]
        self.stack.append(items)

    def _bytearray(self) -> None:
        read = self.read  # type: ignore[attr-defined]
        self.stack.append(read(int.from_bytes(read(8), "little")))

    def _refuse(self) -> None:
        raise Refused("it uses a pickle instruction that data does not need")

    dispatch[pickle.REDUCE[0]] = dispatch[pickle.NEWOBJ[0]] = _call
    dispatch[pickle.NEWOBJ_EX[0]] = _call_with_keywords
    dispatch[pickle.BUILD[0]] = _build
    dispatch[pickle.APPEND[0]] = lambda self: self._extend([self.stack.pop()])
    dispatch[pickle.APPENDS[0]] = lambda self: self._extend(self.pop_mark())
    dispatch[pickle.SETITEM[0]] = _set_item
    dispatch[pickle.SETITEMS[0]] = lambda self: self._set_items(self.pop_mark())
    dispatch[pickle.DICT[0]] = _dict
    dispatch[pickle.BYTEARRAY8[0]] = _bytearray
    dispatch[pickle.FROZENSET[0]] = _frozenset  # sets become lists
    dispatch[pickle.EMPTY_SET[0]] = dispatch[pickle.EMPTY_LIST[0]]
    dispatch[pickle.ADDITEMS[0]] = dispatch[pickle.APPENDS[0]]
    dispatch.update(dict.fromkeys(pickle.INST + pickle.OBJ, _refuse))
    dispatch.update(dict.fromkeys(pickle.EXT1 + pickle.EXT2 + pickle.EXT4, _refuse))


def finish(root: Any, *, strict: bool = False) -> Any:
    """Replace what the unpickler left pending. Call it once the storages are filled.

    With `strict`, an `Unknown` is refused.
    """
    done: dict[int, Any] = {}

    def visit(value: Any) -> Any:
        if isinstance(value, Unknown):
            if strict:
                raise Refused(f"it holds the Python object {value.name!r}")
            return visit(value.items) if value.items else value
        if isinstance(value, _Global | Storage):
            return None
        if not isinstance(value, _Pending | dict | list | tuple):
            return value
        if id(value) not in done:
            done[id(value)] = Unknown("a structure that holds itself")
            done[id(value)] = build(value)
        result = done[id(value)]
        return visit(result) if isinstance(result, Unknown) else result

    def build(value: Any) -> Any:
        if isinstance(value, _Pending):
            return value.finish(visit(value.state))
        if isinstance(value, dict):
            return {_key(visit(key)): visit(item) for key, item in value.items()}
        return type(value)(map(visit, value))

    return visit(root)
