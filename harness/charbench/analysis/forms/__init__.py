"""Everything in verdicts, tables, reports and command output that depends on the form of the data."""

from charbench.analysis.forms.interface import FormPresenter
from charbench.analysis.forms.items import ItemPresenter
from charbench.analysis.forms.text import TextPresenter
from charbench.schema.spec import DataForm

_PRESENTERS: dict[DataForm, FormPresenter] = {DataForm.ITEMS: ItemPresenter(), DataForm.TEXT: TextPresenter()}


def get_presenter(form: DataForm) -> FormPresenter:
    return _PRESENTERS[form]
