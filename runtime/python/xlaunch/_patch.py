"""Wraps another library's function in place."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import Any, Callable

from xlaunch._refusal import Refusal

Function = Callable[..., Any]


def around(owner: Any, name: str) -> Callable[[Function], Function]:
    """The decorated function replaces `owner.name`, and gets that as its first argument."""

    def install(wrapper: Function) -> Function:
        member = inspect.getattr_static(owner, name, None)
        if member is None:
            raise Refusal(
                f"the native engine needs {owner.__name__}.{name}, which the installed version "
                "lacks; update xlaunch, or install an earlier version of that library"
            )
        is_classmethod = isinstance(member, classmethod)
        original = member.__func__ if is_classmethod else member

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, classmethod(patched) if is_classmethod else patched)
        return wrapper

    return install


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
