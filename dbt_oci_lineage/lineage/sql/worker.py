"""A process that reads a request a line and writes an analysis a line, so that no SQL can hang or crash the wrapper."""

import faulthandler
import gc
import logging
import sys

import msgspec

from dbt_oci_lineage.lineage.sql.analysis import AnalysisRequest
from dbt_oci_lineage.lineage.sql.queries import analyse

MAX_FRAMES = 10_000
MAX_MEMORY_BYTES = 2**31


def main(seconds: float) -> None:
    logging.disable()
    sys.setrecursionlimit(MAX_FRAMES)
    if sys.platform == "linux":
        import resource

        if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[0] <= MAX_MEMORY_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    gc.freeze()
    gc.set_threshold(10_000)  # collecting while a syntax tree is being built frees nothing
    for line in sys.stdin.buffer:
        faulthandler.dump_traceback_later(seconds, exit=True)  # unlike a signal, this also stops compiled code
        analysis = analyse(msgspec.json.decode(line, type=AnalysisRequest))
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.buffer.write(msgspec.json.encode(analysis) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(float(sys.argv[1]))
