"""A stored run's model, loaded into the caller's own process to sample and to score."""

from charbench.data.corpus import Corpus
from charbench.plugins.sources import PluginSource
from charbench.schema.record import RunRecord
from charbench.schema.spec import DataForm
from charbench.worker.trained.items import ItemModel
from charbench.worker.trained.model import TrainedModel as TrainedModel
from charbench.worker.trained.text import TextModel

_MODEL_CLASSES: dict[DataForm, type[TrainedModel]] = {DataForm.ITEMS: ItemModel, DataForm.TEXT: TextModel}


def load_trained_model(
    record: RunRecord, corpus: Corpus, tensors: bytes, sources: list[PluginSource]
) -> TrainedModel:
    return _MODEL_CLASSES[corpus.form](record, corpus, tensors, sources)
