"""Converting the JSON of any release to the current records and tables.

A field that is added with a default needs no migration. Any other change needs a step here, and a test on a
results directory that the older release wrote.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from charbench.schema.record import FORMAT_VERSION, RunRecord
from charbench.storage.files import CorruptFileError


def parse_record(document: dict[str, Any], path: Path) -> RunRecord:
    record = parse_document(RunRecord, document, path)
    if "train_seconds" in document:
        return record
    # Release 0.1.0 computed these three fields only for its tables.
    flops = record.flops_per_token * document["tokens_seen"] if record.flops_per_token else None
    return replace(
        record, train_seconds=record.clocks["train"], flops=flops, relative_speed=record.speed.relative
    )


def parse_document[Content](content_type: type[Content], document: object, path: Path) -> Content:
    """Convert the JSON `document` of the file `path`, for a type that has never needed a migration."""
    version = document.get("format_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise CorruptFileError(
            f"{path} has format version {version}, from a newer charbench; upgrade to read it"
        )
    return msgspec.convert(document, content_type)
