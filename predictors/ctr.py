"""The predictor `ctr`."""

from typing import Annotated, Any, override

import numpy as np
from pydantic import Field

from edgesim.common.arrays import Array
from edgesim.plugins.api.devices import DeviceName
from edgesim.plugins.api.settings import CaseInsensitive, validate_settings
from edgesim.predictors.learning.clickthrough import ClickThroughModel, DenseEncoder
from edgesim.predictors.learning.features import QuantileScaler
from edgesim.predictors.learning.online import FactorCount, LearningRateScale, OnlinePredictor
from edgesim.predictors.learning.recent_requests import RequestFeatures


class Ctr(OnlinePredictor):
    """A click-through model with Key-Value Memory for numeric features (ICME Workshops, 2019).

    Each feature f of a user or item has an embedding e_f and a linear weight b_f:

        score = Σ_f b_f + Σ_(f<g) e_f·e_g + MLP(e_1, ..., e_n)

    The MLP has one hidden layer. The item's age and recent demand are among the numeric features,
    and also enter linearly. The model trains on each finished period, with a sampled softmax over
    the items. It needs item features, and supports `save` and `load`.

    Args:
        dense: How a numeric feature's quantile x is embedded. `memory` is Σ_i w_i·V_i with
            w = softmax(1 / (temperature·(|x − i/10| + 1e-5))) over 11 learned vectors V_i.
            `bucket` takes one of 11 vectors, and `scaled` is x times one vector. `concat` passes
            x to the hidden layer only.
        temperature: The softmax temperature of `memory`. The paper has 1, which is close to
            `bucket`. Higher values blend the vectors.
        factors: The length of an embedding.
        pace: A multiplier for every learning rate.
        device: `cpu`, `cuda` or `cuda:N`.
    """

    @validate_settings
    def __init__(
        self,
        dense: Annotated[DenseEncoder, CaseInsensitive] = "memory",
        temperature: Annotated[float, Field(ge=0.001, le=1e6)] = 1.0,
        factors: FactorCount = 12,
        pace: LearningRateScale = 1.0,
        device: DeviceName = "cpu",
    ) -> None:
        super().__init__(pace, device)
        self.settings = {"dense": dense, "temperature": temperature, "factors": factors}

    def create_estimator(self) -> ClickThroughModel:
        # An item's demand and age are numeric features too, as quantiles among past requests.
        self._demand_scaler = QuantileScaler(self.context.rng)
        pipelines = self.user_pipeline, self.item_pipeline
        return ClickThroughModel(*pipelines, self.parameters, **self.settings)

    def compute_item_inputs(self, items: Array, log_demand: Array) -> tuple[Array, Array]:
        tokens, numbers = super().compute_item_inputs(items, log_demand)
        return tokens, np.hstack([self._demand_scaler.transform(log_demand), numbers])

    @override
    def train_encoders(
        self, requests: RequestFeatures, changed_items: Array, log_demand: Array
    ) -> None:
        self._demand_scaler.partial_fit(log_demand)

    def export(self) -> tuple[dict[str, Array], Any]:
        arrays, description = super().export()
        return arrays | {"levels": self._demand_scaler.sample}, description

    def restore(self, arrays: dict[str, Array], description: Any) -> None:
        super().restore(arrays, description)
        self._demand_scaler.restore_sample(arrays["levels"], len(arrays["levels"]))
