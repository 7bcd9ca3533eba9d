"""Tell an export of traces from a table, without loading what reads them."""

import re

from evalmesh.files.input_file import InputFile

_EXPORT_START = re.compile(
    rb'\W*("(trace|result)"\W+)?"resource(Spans|Logs|Metrics)"\s*:'
    rb'|\W*"batches"\W+"(resource|scopeSpans|instrumentationLibrarySpans)"'
    rb'|\W*("data"\W+)?("traceID"\W+\w+\W+"spans"|"spans"\W+"traceID"|"processes"\W+\w+\W+"serviceName")'
)


def is_export(source: InputFile) -> bool:
    start = b"" if source.is_folder else source.head(512)
    return bool(_EXPORT_START.match(start.replace(b"\0", b"")))  # UTF-16 too.
