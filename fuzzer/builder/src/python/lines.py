"""Records the lines that each input reaches, for lines.rs. start.py runs this in the target."""

import dis
import inspect
import json
import os
import sys
import sysconfig
import threading
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any, Callable, Iterator

STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def inner_code(code: CodeType) -> "list[CodeType]":
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def lines_of(code: CodeType) -> "set[int]":
    """The lines of a function's body, with those of its lambdas and comprehensions."""
    own = {line for _, line in dis.findlinestarts(code) if line}
    return own.union(*(lines_of(inner) for inner in inner_code(code) if inner.co_name.startswith("<")))


def functions_in(code: CodeType) -> "Iterator[tuple[str, int, list[int]]]":
    """The name, the first line and the lines of each. Code outside functions runs before the first input."""
    for inner in inner_code(code):
        if inner.co_flags & inspect.CO_OPTIMIZED and not inner.co_name.startswith("<"):
            lines = lines_of(inner) - {inner.co_firstlineno} or {inner.co_firstlineno}
            yield getattr(inner, "co_qualname", inner.co_name), inner.co_firstlineno, sorted(lines)
        yield from functions_in(inner)


def is_own(file: str) -> bool:
    is_standard = file.startswith(STANDARD_LIBRARY) and "-packages/" not in file
    return not is_standard and "-packages/atheris/" not in file and os.path.isfile(file)


def instrumented_modules() -> "set[str]":
    """The files of the modules that Atheris has instrumented as they were imported."""
    modules = [vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType]
    return {
        module.get("__file__") or ""
        for module in modules
        if type(module.get("__loader__")).__module__.startswith("atheris")
    }


def traced(harness: Callable[[bytes], object], folder: str) -> Callable[[bytes], None]:
    """Returns a harness that appends its records to a file of this process in `folder`."""
    reached: dict[str, set[int]] = {}
    listed: set[str] = set()
    instrumented: set[str] = set()

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            reached[frame.f_code.co_filename].add(frame.f_lineno)
        return on_line

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        if "_trace_branch" in frame.f_code.co_names:
            instrumented.add(frame.f_code.co_filename)
        reached.setdefault(frame.f_code.co_filename, set())
        return on_line

    def records() -> "Iterator[dict[str, object]]":
        if not listed:
            instrumented.update(instrumented_modules(), [sys.argv[0]])
        for file in filter(is_own, instrumented - listed):
            for name, first, lines in functions_in(compile(Path(file).read_bytes(), file, "exec")):
                yield {"file": os.path.abspath(file), "function": [first, name], "lines": lines}
        listed.update(instrumented)
        for file, numbers in list(reached.items()):
            if numbers:
                yield {"file": os.path.abspath(file), "lines": list(numbers)}

    def run(data: bytes) -> None:
        for numbers in reached.values():
            numbers.clear()
        threading.settrace(on_call)
        sys.settrace(on_call)
        try:
            harness(data)
        finally:
            sys.settrace(None)
        with open(os.path.join(folder, f"{os.getpid()}.json"), "a") as out:
            out.writelines(json.dumps(record) + "\n" for record in list(records()))

    return run
