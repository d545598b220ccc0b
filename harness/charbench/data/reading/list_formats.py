"""Reading the formats that hold a list: FASTA, FASTQ, SMILES and Hunspell dictionaries."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from charbench.data.reading.lists import read_head_lines
from charbench.data.reading.tables import HEAD_ROWS
from charbench.errors import InputError

_FASTA_SUFFIXES = (".fa", ".fas", ".fasta", ".faa", ".fna", ".ffn", ".pep")
_FASTA_PATTERN = re.compile(r"[A-Za-z*.~-]+|[A-Z*.~ -]+")
_FASTQ_START_PATTERN = re.compile(r"(@.*\n([\w.]+\n)*\+.*\n(\S+\n)*?){2}|@.*\n\w+\n\+.*\n\S+\n\Z")
_FASTQ_RECORD_PATTERN = re.compile(r"@.*\n[A-Za-z]+\n\+")
_SMILES_PATTERN = re.compile(r"(\[[^\]]+\]|Cl|Br|[BCNOPSFIbcnops]|[^A-Za-z_])+")
_HUNSPELL_SUFFIX_PATTERN = re.compile(r"(?<=[^\\])/|\t| +[a-z]{2}:")  # starts the flags or the morphology


@dataclass(frozen=True)
class ListFormat:
    name: str
    parse_items: Callable[[list[str]], Iterator[str]]  # takes the file's lines
    has_columns: bool = False


def detect_list_format(text: str, suffix: str) -> ListFormat | None:
    """Return the format that `suffix` or unambiguous content indicates, or None."""
    head = read_head_lines(text)
    if suffix in (".smi", ".smiles"):
        return ListFormat("SMILES", _parse_smiles, has_columns=True)
    if len(head) < 2:
        return None
    if head[0].startswith((">", ";")) and (suffix in _FASTA_SUFFIXES or _is_fasta_like(head)):
        return ListFormat("FASTA", _parse_fasta)
    if suffix in (".fq", ".fastq") or _FASTQ_START_PATTERN.match("\n".join([*head, ""])):
        return ListFormat("FASTQ", _parse_fastq)
    has_flags = sum(bool(re.fullmatch(r"\S+/\S+", line)) for line in head) > len(head) / 4
    if head[0].split()[0].isdecimal() and (suffix == ".dic" or (has_flags and head[0].isdecimal())):
        return ListFormat("a Hunspell dictionary", _parse_hunspell)
    return None


def _is_fasta_like(head: list[str]) -> bool:
    sequences = [line for line in head if line[0] not in ">;"]
    has_records = any(line.startswith(">") for line in head)
    return has_records and bool(sequences) and all(map(_FASTA_PATTERN.fullmatch, sequences))


def _parse_fasta(lines: list[str]) -> Iterator[str]:
    """Yield each record's sequence, which may span several lines."""
    records = re.split(r"^\s*>.*", "\n".join(line for line in lines if line[:1] != ";"), flags=re.MULTILINE)
    return ("".join(record.split()) for record in records[1:])


def _parse_fastq(lines: list[str]) -> Iterator[str]:
    """Yield each read's sequence, which may be empty. It and its quality may be wrapped."""
    lines, index = list(filter(None, map(str.strip, lines))), 0
    while index < len(lines):
        end = next((plus for plus in range(index, len(lines)) if lines[plus][0] == "+"), len(lines))
        sequence = "".join(lines[index + 1 : end])
        if lines[index][0] != "@" or "@" in sequence:
            raise InputError(f"the FASTQ record at {lines[index][:40]!r} is malformed; fix or remove it")
        yield sequence
        index, missing_count = end + 1, len(sequence)
        # A quality may start with @ too, so its length tells where it ends, unless it was cut short.
        while missing_count > 0 and index < len(lines):
            missing_count -= len(lines[index])
            index += 1
            if missing_count and _FASTQ_RECORD_PATTERN.match("\n".join(lines[index : index + 3])):
                break


def _parse_hunspell(lines: list[str]) -> Iterator[str]:
    """Yield the words, skipping the leading word count and comments, which start with a space, tab or #."""
    entries = (line for line in lines if line.strip())
    next(entries)
    for entry in entries:
        if entry[0] not in " \t#":
            yield _HUNSPELL_SUFFIX_PATTERN.split(entry, maxsplit=1)[0].replace("\\/", "/")


def _parse_smiles(lines: list[str]) -> Iterator[str]:
    """Yield the first field of each line, which a name may follow. No SMILES starts with # or has a comma."""
    first_fields = (re.split(r"[\s,;]", line.strip(), maxsplit=1)[0] for line in lines)
    molecules = [
        field
        for field in first_fields
        if field and not field.startswith("#") and "smiles" not in field.lower()
    ]
    head = molecules[:HEAD_ROWS]
    if sum(not _SMILES_PATTERN.fullmatch(field) for field in head) > len(head) / 2:
        raise InputError(f"its lines begin with names such as {head[0][:40]!r}; give the molecules' --column")
    return iter(molecules)
