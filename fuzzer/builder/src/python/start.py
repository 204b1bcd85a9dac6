# main.c runs this with -c. It runs the script that the first argument names, as Python itself would.
def _start() -> None:
    import contextlib
    import os
    import sys
    from collections.abc import Callable, Iterable, Iterator
    from types import CodeType, FunctionType, TracebackType

    del globals()["_start"], sys.argv[0]
    script = globals()["__file__"] = sys.argv[0]
    if sys.path[0] == "":
        sys.path[0] = os.path.dirname(os.path.realpath(script))

    import atheris
    from atheris import instrument_bytecode

    # Atheris 3 numbers a function's edges in the order of a set that is hashed by address. All of Kraken's processes
    # must give an edge the same number.
    class OrderedSet(set):  # type: ignore[type-arg]  # Python 3.8 takes no parameter here.
        def __init__(self, *members: "Iterable[object]") -> None:
            self.order = dict.fromkeys(*members or [()])
            super().__init__(self.order)

        def add(self, member: object) -> None:
            super().add(member)
            self.order[member] = None

        def __iter__(self) -> "Iterator[object]":
            return iter(self.order)

    if "__hash__" in vars(instrument_bytecode.Instruction):
        vars(instrument_bytecode)["set"] = OrderedSet

    # Atheris instruments its own functions too, and would then be several times slower on the rest. So each function
    # gets its new code only at the end.
    def instrument_all() -> None:
        instrument = instrument_bytecode.instrument_func
        pending: list[tuple[FunctionType, CodeType]] = []

        def prepare(function: FunctionType) -> None:
            plain = function.__code__
            instrument(function)
            pending.append((function, function.__code__))
            function.__code__ = plain

        instrument_bytecode.instrument_func = prepare
        try:
            instrument_bytecode.instrument_all()
        finally:
            instrument_bytecode.instrument_func = instrument
            for function, code in pending:
                function.__code__ = code

    atheris.instrument_all = instrument_all

    longest_message = 4096
    atheris_setup = atheris.Setup

    def entries_of(traceback: "TracebackType | None") -> "Iterator[TracebackType]":
        while traceback:
            yield traceback
            traceback = traceback.tb_next

    # A handler that raises another exception only passes the failure on, so the stack leads to where that began.
    def follow_causes(error: BaseException) -> "tuple[list[TracebackType], BaseException]":
        entries, seen = list(entries_of(error.__traceback__)), {id(error)}
        while (cause := error.__cause__ or error.__context__) and id(cause) not in seen and cause.__traceback__:
            frames = [entry.tb_frame for entry in entries]
            handler = cause.__traceback__.tb_frame
            # Other code that runs during a handler may fail for a reason of its own.
            if cause is not error.__cause__ and handler is not frames[-1]:
                break
            entries[frames.index(handler) if handler in frames else len(frames) :] = entries_of(cause.__traceback__)
            seen.add(id(error := cause))
        return entries, error

    # Atheris prints a message before and after its traceback, which a long one would push out of the report.
    def stand_in_for(error: Exception) -> "Exception | None":
        with contextlib.suppress(Exception):
            (entries, cause), message = follow_causes(error), str(error)
            if cause is not error:
                message += f" (caused by {type(cause).__name__}: {cause})"
            if len(message) > longest_message:
                message = message[:longest_message] + "..."
            elif cause is error:
                return None
            traceback = None
            for entry in reversed(entries):
                traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
            stand_in: Exception = type(type(error).__name__, (Exception,), {})(message)
            return stand_in.with_traceback(traceback)
        return None

    def setup(args: "list[str]", test_one_input: "Callable[[bytes], object]", **options: object) -> object:
        if folder := os.environ.get("KRAKEN_PYTHON_LINES"):
            import runpy

            test_one_input = runpy.run_path(os.path.join(folder, "lines.py"))["traced"](test_one_input, folder)

        def _run_input(data: bytes) -> None:
            try:
                test_one_input(data)
            except Exception as error:
                # This function's frame stays only if there is no other, since Atheris needs one.
                if error.__traceback__ and error.__traceback__.tb_next:
                    error.with_traceback(error.__traceback__.tb_next)
                if stand_in := stand_in_for(error):
                    raise stand_in from None
                raise

        # That option would choose Atheris's own engine.
        options.pop("internal_libfuzzer", None)
        return atheris_setup(args, _run_input, **options)

    atheris.Setup = setup

    with open(script, "rb") as file:
        code = compile(file.read(), script, "exec")
    exec(code, globals())


_start()
