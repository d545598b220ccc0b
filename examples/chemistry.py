"""Molecules as SMILES: a tokenizer with one token per atom, and RDKit metrics of the samples.

pip install rdkit
bench run ngram:tokenizer=chars,atoms wavenet:tokenizer=atoms --plugin examples/chemistry.py --data smiles.txt

The three metrics are those of the MOSES benchmark (Polykovskiy et al., 2020). They compare molecules and not
strings, so `OCC` is a copy of `CCO`.
"""

import re
from collections.abc import Callable, Iterable, Set
from functools import lru_cache

from rdkit import Chem, rdBase

from charbench import Evidence, hookimpl

TOKEN_PATTERN = re.compile(r"\[[^\]]*\]|Cl|Br|%\d\d|.", re.DOTALL)


def split_atoms(smiles: str) -> list[str]:
    """One token for each atom, such as Cl, Br and [nH], and for each bond, branch and ring label."""
    return TOKEN_PATTERN.findall(smiles)


def canonicalize_molecules(strings: Iterable[str]) -> list[str]:
    """Return the canonical form of each valid SMILES string. Empty ones, which RDKit accepts, are skipped."""
    with rdBase.BlockLogs():
        parsed = (Chem.MolFromSmiles(string) for string in strings if string and " " not in string)
        return [Chem.MolToSmiles(molecule) for molecule in parsed if molecule is not None]


@lru_cache(maxsize=1)
def parse_train_molecules(train_items: Set[str]) -> set[str]:
    """Return train's canonical molecules. This is slow, and cached because a table's runs share train."""
    return set(canonicalize_molecules(train_items))


def validity(evidence: Evidence) -> float | None:
    """The fraction of samples that are valid molecules."""
    return len(canonicalize_molecules(evidence.samples)) / len(evidence.samples) if evidence.samples else None


def uniqueness(evidence: Evidence) -> float | None:
    """The fraction of valid samples that are distinct molecules."""
    valid = canonicalize_molecules(evidence.samples)
    return len(set(valid)) / len(valid) if valid else None


def novelty(evidence: Evidence) -> float | None:
    """The fraction of distinct valid molecules that are not in train."""
    distinct = set(canonicalize_molecules(evidence.samples))
    return len(distinct - parse_train_molecules(evidence.train_items)) / len(distinct) if distinct else None


@hookimpl
def register_tokenizers(register: Callable[..., None]) -> None:
    register("atoms", split_atoms)


@hookimpl
def register_metrics(register: Callable[..., None]) -> None:
    for metric in (validity, uniqueness, novelty):
        register(metric.__name__, metric, higher_is_better=True)
