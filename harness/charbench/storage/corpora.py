"""Storing a corpus. A list is one file. A text has one more file per split, which workers memory-map."""

import io
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from charbench.data.corpus import Corpus
from charbench.data.serialization import deserialize_corpus, serialize_corpus
from charbench.storage.files import CorruptFileError, link_atomic, write_atomic


def write_corpus(directory: Path, corpus: Corpus) -> None:
    path = directory / f"{corpus.digest}.safetensors"
    arrays, mapped_arrays = serialize_corpus(corpus)
    for name, tokens in mapped_arrays.items():
        source = getattr(corpus.splits[name], "path", None)  # another corpus's train, for `bench eval`
        if source and link_atomic(source, _get_mapped_path(path, name)):
            continue
        content = io.BytesIO()
        np.save(content, tokens)
        write_atomic(_get_mapped_path(path, name), content.getbuffer())
    write_atomic(path, safetensors.numpy.save(arrays))


def read_corpus(directory: Path, digest: str) -> Corpus:
    path = directory / f"{digest}.safetensors"
    try:
        corpus = deserialize_corpus(safetensors.numpy.load_file(path), partial(_get_mapped_path, path))
        if corpus.digest == digest:
            return corpus
    except OSError, SafetensorError, KeyError, ValueError, EOFError, IndexError, SyntaxError:
        pass
    raise CorruptFileError(
        f"{path}, or a file beside it, is missing or damaged; the same `bench run` restores it"
    )


def _get_mapped_path(main_path: Path, split_name: str) -> Path:
    return main_path.with_suffix(f".{split_name}.npy").absolute()
