"""The steps of an evaluation that depend on the form of the data, with one module for each form."""

from charbench.data.corpus import Corpus
from charbench.measure.forms.interface import FormEvaluator
from charbench.measure.forms.items import ItemEvaluator
from charbench.measure.forms.text import TextEvaluator
from charbench.schema.spec import DataForm
from charbench.training.network import Network

_EVALUATORS: dict[DataForm, type[FormEvaluator]] = {
    DataForm.ITEMS: ItemEvaluator,
    DataForm.TEXT: TextEvaluator,
}


def create_evaluator(network: Network, corpus: Corpus) -> FormEvaluator:
    return _EVALUATORS[corpus.form](network, corpus)
