# atheris.c runs this in the script's own namespace, once the script has called atheris.Fuzz().
def _prepare_for_kraken() -> None:
    import faulthandler
    import gc
    import signal
    import sys

    # Atheris would import this anew in each process that has an exception to print.
    import traceback  # noqa: F401
    from collections.abc import Iterator
    from types import CodeType, FunctionType

    longest_token = 256

    def strings_in(constant: object) -> "Iterator[bytes]":
        if isinstance(constant, CodeType):
            yield from strings_in(constant.co_consts)
        elif isinstance(constant, (tuple, frozenset)):
            for item in constant:
                yield from strings_in(item)
        elif isinstance(constant, str):
            yield constant.encode(errors="replace")
        elif isinstance(constant, bytes):
            yield constant

    # The constant strings of the instrumented functions become tokens, in the format of GatherTokens.cpp.
    tokens: set[bytes] = set()
    for item in gc.get_objects():
        if type(item) is FunctionType and "_trace_branch" in item.__code__.co_names:
            constants = tuple(constant for constant in item.__code__.co_consts if constant is not item.__doc__)
            tokens.update(token for token in strings_in(constants) if len(token) <= longest_token)
    tokens.discard(b"__ATHERIS_INSTRUMENTED__")
    vars(sys)["kraken_tokens"] = b"".join(b"\0" + len(token).to_bytes(2, "little") + token for token in sorted(tokens))

    # With one more counter, Atheris has some to register even if the script has instrumented nothing.
    sys.modules["atheris"]._reserve_counter()
    faulthandler.register(signal.SIGRTMAX, file=2, all_threads=False)
    # The collector would write to every old object, and so make each forked process copy their pages.
    gc.freeze()


_prepare_for_kraken()
del _prepare_for_kraken
