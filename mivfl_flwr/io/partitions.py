"""Hugging Face data sets, as flwr-datasets' partitioners hand them out."""

from typing import Any

import pandas as pd


def to_frame(source: Any) -> Any:
    """Convert whatever has `to_pandas`, and return anything else as it is.

    A `ClassLabel` column holds positions in its list of names, and -1 where there is no label.
    """
    if isinstance(source, pd.DataFrame | pd.Series) or not hasattr(source, "to_pandas"):
        return source
    frame = source.to_pandas()
    for column, feature in getattr(source, "features", {}).items():
        if hasattr(feature, "int2str"):
            codes = frame[column].fillna(-1).astype(int)
            frame[column] = pd.Categorical.from_codes(codes, feature.names)
    return frame
