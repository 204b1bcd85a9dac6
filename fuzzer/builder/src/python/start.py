# main.c runs this with -c. It runs the script that the first argument names, as Python itself would.
def _start() -> None:
    import contextlib
    import os
    import sys
    from collections.abc import Callable

    del globals()["_start"], sys.argv[0]
    script = globals()["__file__"] = sys.argv[0]
    if sys.path[0] == "":
        sys.path[0] = os.path.dirname(os.path.realpath(script))

    import atheris
    from atheris.instrument_bytecode import Instruction

    # Atheris 3 numbers a function's edges in the order of a set that is hashed by address. All of Kraken's processes
    # must give an edge the same number.
    if "__hash__" in vars(Instruction):
        Instruction.__hash__ = lambda self: getattr(self.positions, "lineno", None) or 0

    longest_message = 4096
    atheris_setup = atheris.Setup

    # Atheris prints a message before and after its traceback, which a long one would push out of the report.
    def stand_in_for(error: Exception) -> "Exception | None":
        with contextlib.suppress(Exception):
            if len(message := str(error)) > longest_message:
                stand_in: Exception = type(type(error).__name__, (Exception,), {})(message[:longest_message] + "...")
                return stand_in.with_traceback(error.__traceback__)
        return None

    def setup(args: list[str], test_one_input: Callable[[bytes], object], **options: object) -> object:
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
