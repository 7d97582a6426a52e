"""The `nbmilter` program."""

import gc
import os


def main() -> None:
    # Nothing here multiplies large matrices, and idle BLAS threads cost start-up time and memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and bulk work make many objects and few cycles; the default of 700 collects in vain.
    gc.set_threshold(250_000)
    from milter.cli import nbmilter

    try:
        nbmilter(prog_name="nbmilter")
    finally:
        gc.freeze()  # spares the collection at exit


if __name__ == "__main__":
    main()
