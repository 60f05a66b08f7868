"""The kinds of work that a job may do on the CPU, by the programs and libraries that it loads."""

import re
from collections.abc import Iterable

INTERPRETER, BLAS, MEMORY, COMPILED = "interpreter", "blas", "memory", "compiled"

_SIGNS = {
    INTERPRETER: re.compile(r"/(?:bin/|lib)(?:python|Rscript|R|perl|ruby)[.0-9]*(?:\.so[.0-9]*)?$"),
    BLAS: re.compile(r"/lib[^/]*(?:blas|blis|mkl_|torch_cpu|tensorflow|onnxruntime)[^/]*\.so"),
    MEMORY: re.compile(r"/(?:_multiarray_umath|libtorch_cpu|libarrow|_?polars|_?duckdb)[^/]*\.so"),
}
_PROGRAM = re.compile(r"/s?bin/(?!(?:(?:ba|da|z)?sh|env|sleep)$)[^/.]+$")
_EXTENSION = re.compile(r"-packages/.*\.so$")


def work_kinds_among(paths: Iterable[str]) -> tuple[str, ...]:
    """Empty where no file is known. Loading a library shows only that the job can use it."""
    found, any_path, extended = set(), False, False
    for path in paths:
        any_path = True
        if ".so" not in path and "bin/" not in path:  # A job may read a million data files.
            continue
        kinds = {kind for kind, sign in _SIGNS.items() if sign.search(path)}
        found |= kinds or ({COMPILED} if _PROGRAM.search(path) else set())
        extended = extended or bool(_EXTENSION.search(path))
    if any_path and (INTERPRETER not in found or (extended and not found & {BLAS, MEMORY})):
        found.add(COMPILED)
    return tuple(sorted(found))
