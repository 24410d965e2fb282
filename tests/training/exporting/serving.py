"""Running an exported file as the manual tells a user to."""

import onnxruntime
import pandas as pd


def feed_of(session, table):
    if isinstance(table, dict):
        return table
    feed = {}
    for each in session.get_inputs():
        column = table[each.name]
        if each.type == "tensor(string)":
            feed[each.name] = column.astype("string").fillna("").to_numpy(object)
        elif column.dtype.kind == "M":
            feed[each.name] = ((column - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
        else:
            feed[each.name] = column.to_numpy(float)
    return feed


def served(file, table):
    session = onnxruntime.InferenceSession(file)
    names = [output.name for output in session.get_outputs()]
    return pd.DataFrame(dict(zip(names, session.run(None, feed_of(session, table)), strict=True)))
