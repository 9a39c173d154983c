"""A small binding to libneap on the CPU: ctypes for the calls, and DLPack for the arrays.

It loads the library that NEAP_LIBRARY names, or else the installed one.
"""

import ctypes as c
import os
from typing import Any

library = c.CDLL(os.environ.get("NEAP_LIBRARY", "libneap.so.1"))

# A capsule only points at its name, so these must last.
FRESH, USED = b"dltensor_versioned", b"used_dltensor_versioned"
HOST = (1, 0)  # as DLPack numbers devices

Destructor = c.CFUNCTYPE(None, c.c_void_p)


class Managed(c.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (("version", c.c_uint32 * 2), ("manager", c.c_void_p), ("deleter", Destructor))


class DLPackOptions(c.Structure):
    _fields_ = (("size", c.c_size_t), ("copy", c.c_bool), ("writable", c.c_bool))


def python_api(name: str, result: Any, *arguments: Any) -> Any:
    return c.PYFUNCTYPE(result, *arguments)((name, c.pythonapi))


capsule_new = python_api("PyCapsule_New", c.py_object, c.c_void_p, c.c_char_p, Destructor)
capsule_is_named = python_api("PyCapsule_IsValid", c.c_int, c.c_void_p, c.c_char_p)
capsule_pointer = python_api("PyCapsule_GetPointer", c.c_void_p, c.c_void_p, c.c_char_p)
capsule_rename = python_api("PyCapsule_SetName", c.c_int, c.c_void_p, c.c_char_p)


def delete_unless_taken(capsule: int) -> None:
    if capsule_is_named(capsule, FRESH):
        managed = capsule_pointer(capsule, FRESH)
        Managed.from_address(managed).deleter(managed)


# A capsule may outlive this module, as the interpreter exits, so its destructor is never freed.
capsule_destructor = Destructor(delete_unless_taken)
python_api("Py_IncRef", None, c.py_object)(capsule_destructor)


class NeapError(Exception):
    pass


class Pointer(c.c_void_p):
    """A context, a layer or an optimizer. ctypes would turn a plain c_void_p into an int."""


def call(name: str, result: Any, *arguments: Any) -> Any:
    """Calls neap_NAME. None stands for default options. Wrap an int64_t or a double in its type."""
    function = library[f"neap_{name}"]
    function.restype = result
    return function(*arguments)


def check(ctx: Pointer) -> None:
    """Raises the context's error, if it has one, and recovers from it."""
    if call("error", c.c_int, ctx):
        message = call("message", c.c_char_p, ctx).decode()
        call("recover", c.c_int, ctx)
        raise NeapError(message)


def dlpack_options(copy: bool, writable: bool) -> Any:
    return c.byref(DLPackOptions(c.sizeof(DLPackOptions), copy, writable))


class Tensor(c.Structure):
    """A neap_tensor, which numpy.from_dlpack and torch.from_dlpack read without a copy."""

    _fields_ = (("ctx", Pointer), ("slot", c.c_uint32), ("generation", c.c_uint32))
    writable = False  # whether they may write to it

    def __dlpack_device__(self) -> tuple[int, int]:
        return HOST

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if max_version is None or max_version[0] < 1 or dl_device not in (None, HOST):
            raise BufferError("this binding gives only DLPack 1, on the host")
        managed = call("to_dlpack_with", Pointer, self, dlpack_options(bool(copy), self.writable))
        check(self.ctx)
        return capsule_new(managed, FRESH, capsule_destructor)


def from_dlpack(ctx: Pointer, array: Any, *, copy: bool = False, writable: bool = False) -> Tensor:
    """A tensor over the memory of a NumPy or PyTorch array, which neap keeps alive."""
    capsule = array.__dlpack__(max_version=(1, 0))
    managed = Pointer(capsule_pointer(id(capsule), FRESH))
    capsule_rename(id(capsule), USED)  # from here on, calling the deleter is neap's job
    tensor: Tensor = call("from_dlpack_with", Tensor, ctx, managed, dlpack_options(copy, writable))
    check(ctx)
    return tensor
