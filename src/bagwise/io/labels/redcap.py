"""REDCap's exports, which spread one record over a row per event and per repeated form."""

import pandas as pd

from bagwise.io.labels.columns import is_yes_or_no
from bagwise.io.tables.table import find_column

_FORM = ("redcap_repeat_instrument", "Repeat Instrument")
_EVENT = ("redcap_event_name", "Event Name")
_INSTANCE = ("redcap_repeat_instance", "Repeat Instance")


def with_whole_records(table: pd.DataFrame) -> pd.DataFrame:
    """Give each row what its record states once, such as the MRN. Other sheets stay as they are.

    A yes or no is not copied to several repeats: the finding may be in only one of the studies.
    """
    form, event, instance = (find_column(table, *names) for names in (_FORM, _EVENT, _INSTANCE))
    if not (form or event or instance):
        return table
    kinds = pd.Series("", index=table.index)
    for column in filter(None, (form, event)):
        kinds += "/" + table[column]
    if instance:
        kinds += (table[instance] != "").astype(str)
    table = table.drop(columns=list(filter(None, (form, instance))))
    records = table.iloc[:, 0]
    repeats = pd.concat([records, kinds], axis=1).duplicated(keep=False)
    for column in table.columns[1:]:
        filled = table[column] != ""
        if kinds[filled].nunique() == 1:
            stated = table[column][filled & ~repeats].set_axis(records[filled & ~repeats])
            lacking = kinds != kinds[filled].iloc[0]
            if is_yes_or_no(table[column]):
                lacking &= records.map(records[lacking].value_counts()).eq(1) | ~repeats
            table[column] = table[column].mask(lacking, records.map(stated).fillna(""))
    return table
