"""The popularity matrix from tables, for use outside a simulation."""

import numpy as np
import pandas as pd

from edgesim.common.arrays import Array
from edgesim.predictors.learning.autoencoders import Autoencoder, StackedDenoisingAutoencoder
from edgesim.predictors.learning.features import FeaturePipeline
from edgesim.predictors.learning.matrix import PopularityMatrix, SideFeatures
from edgesim.predictors.learning.parameters import ParameterStore

_AUTOENCODER_STEPS = 1500


def _encode_side(
    ids: pd.Series[str], table: pd.DataFrame | None, encoder: type[Autoencoder] | None, seed: int
) -> tuple[SideFeatures, Array]:
    """Return a row of features for each distinct id, and the row of each of `ids`."""
    indices, distinct = pd.factorize(ids)
    features = pd.DataFrame(index=distinct) if table is None else table.set_index(ids.name)
    pipeline = FeaturePipeline(seed)
    rows = pipeline.encode(features.reindex(distinct))
    tokens, numbers = rows.tokens, pipeline.scaler.transform(rows.numbers)
    if encoder and pipeline.field_count:
        codes = encoder(pipeline, ParameterStore(seed)).fit(rows, _AUTOENCODER_STEPS).encode(rows)
        tokens, numbers = tokens[:, :0], codes
    one_hots = np.arange(1, len(distinct) + 1)[:, None]
    return SideFeatures(one_hots, tokens, numbers, numbers[:, :0]), indices


def popularity_matrix(
    entries: pd.DataFrame,
    users: pd.DataFrame | None = None,
    items: pd.DataFrame | None = None,
    *,
    autoencoders: bool = True,
    seed: int = 0,
) -> PopularityMatrix:
    """Build the input of `SVDFeature.fit` and `SVDFeature.predict`.

    Args:
        entries: The columns `user`, `item` and `popularity`, which is a rating or a request count,
            or NaN where it is to be estimated.
        users: The column `user`, and any feature columns.
        items: The column `item`, and any feature columns.
        autoencoders: Whether to replace the features by the codes of autoencoders trained on them.
        seed: The seed of the quantile samples and the autoencoders.

    Returns:
        The matrix, with an entry for each row of `entries`, in the same order.
    """
    encoders = (Autoencoder, StackedDenoisingAutoencoder) if autoencoders else (None, None)
    user_side, rows = _encode_side(entries["user"], users, encoders[0], seed)
    item_side, columns = _encode_side(entries["item"], items, encoders[1], seed)
    popularity, item_weights = entries["popularity"].to_numpy(float), np.ones(len(item_side.ids))
    return PopularityMatrix(user_side, item_side, rows, columns, popularity, item_weights)
