"""The predictors `deepcachnet` and `cf`."""

from typing import Annotated, Any, Literal, override

import numpy as np

from edgesim.common.arrays import Array, reserve_rows
from edgesim.plugins.api.devices import DeviceName
from edgesim.plugins.api.settings import CaseInsensitive, validate_settings
from edgesim.predictors.learning.autoencoders import Autoencoder, StackedDenoisingAutoencoder
from edgesim.predictors.learning.features import EncodedRows
from edgesim.predictors.learning.matrix import Loss
from edgesim.predictors.learning.online import FactorCount, LearningRateScale, OnlinePredictor
from edgesim.predictors.learning.recent_requests import RequestFeatures
from edgesim.predictors.learning.svdfeature import SVDFeature

_INITIAL_STEPS = 600  # Of an autoencoder's first fit.
# Later fits take one step per this many new rows, up to `_MAX_STEPS` per period.
_USER_ROWS_PER_STEP, _ITEM_ROWS_PER_STEP = 1024, 256
_MAX_STEPS = 100
# An item's code is reused for this many steps, which is a small part of the span over which the
# autoencoder's weights are averaged.
_CODE_LIFETIME_STEPS = 16


class DeepCachNet(OnlinePredictor):
    """DeepCachNet (Rathore et al., IEEE Network, 2019): SVDFeature on autoencoder codes.

    An autoencoder encodes a user's features and the request's context, and a stacked denoising
    autoencoder encodes an item's features. SVDFeature scores a pair:

        score = b_g·γ + b_u·α + b_i·β + (Pα)·(Qβ)

    α joins one-hots of the user, cell and hour to the user's code, and β the item's one-hot to its
    code. γ has the item's age and its demand at six half-lives, and is also part of α. The biases
    b and the factor matrices P and Q train on each finished period. It needs item features, and
    supports `save` and `load`.

    Args:
        encoder: `autoencoder`, or `none` to give SVDFeature the features without encoding them.
        loss: The training objective. `request` is the probability that a request is for an item,
            by a sampled softmax. `ranking` is pairwise, and its scores suit only the placement
            `top`. `rating` is the squared error on the trace's `rating` column.
        factors: The number of latent factors, which is the row count of P and Q.
        pace: A multiplier for every learning rate.
        device: `cpu`, `cuda` or `cuda:N`.
    """

    @validate_settings
    def __init__(
        self,
        encoder: Annotated[Literal["autoencoder", "none"], CaseInsensitive] = "autoencoder",
        loss: Annotated[Loss, CaseInsensitive] = "request",
        factors: FactorCount = 16,
        pace: LearningRateScale = 1.0,
        device: DeviceName = "cpu",
    ) -> None:
        super().__init__(pace, device)
        self.uses_autoencoders, self.loss = encoder != "none", loss
        self.needs += ("ratings",) * (loss == "rating")
        self.settings = {"encoder": encoder, "loss": loss, "factors": factors}

    def create_estimator(self) -> SVDFeature:
        self.user_encoder = Autoencoder(self.user_pipeline, self.parameters)
        self.item_encoder = StackedDenoisingAutoencoder(self.item_pipeline, self.parameters)
        self._item_codes = np.zeros((0, self.item_encoder.code_length), np.float32)
        self._code_expiry_steps = np.zeros(0, np.int64)
        # These differ from the offline defaults because each request is trained on once, and an
        # item's recent demand is more informative than its one-hot.
        rates = {"item_rate": 0.01, "feature_rate": 0.04, "feature_decay": 1.0}
        return SVDFeature(self.parameters, self.settings["factors"], **rates)

    def compute_user_inputs(self, rows: EncodedRows) -> tuple[Array, Array]:
        if not self.uses_autoencoders:
            return super().compute_user_inputs(rows)
        return rows.tokens[:, :0], self.user_encoder.encode(rows)

    def compute_item_inputs(self, items: Array, log_demand: Array) -> tuple[Array, Array]:
        if not self.uses_autoencoders:
            return super().compute_item_inputs(items, log_demand)
        step_count = self.item_encoder.step_count
        if len(expired := items[self._code_expiry_steps[items] <= step_count]):
            self._item_codes[expired] = self.item_encoder.encode(self.catalogue.rows.take(expired))
            self._code_expiry_steps[expired] = step_count + _CODE_LIFETIME_STEPS
        return np.zeros((len(items), 0), np.int32), self._item_codes.take(items, 0)

    @override
    def train_encoders(
        self, requests: RequestFeatures, changed_items: Array, log_demand: Array
    ) -> None:
        if not self.uses_autoencoders:
            return
        self._item_codes, self._code_expiry_steps = (
            reserve_rows(values, changed_items.max(initial=-1) + 1)
            for values in (self._item_codes, self._code_expiry_steps)
        )
        self._code_expiry_steps[changed_items] = 0
        # As many older items as changed ones are replayed, so that their codes stay accurate.
        older_items = self.context.rng.integers(
            changed_items.max(initial=0) + 1, size=len(changed_items)
        )
        item_rows = self.catalogue.rows.take(np.append(changed_items, older_items))
        for encoder, rows, rows_per_step in [
            (self.user_encoder, requests.features, _USER_ROWS_PER_STEP),
            (self.item_encoder, item_rows, _ITEM_ROWS_PER_STEP),
        ]:
            if row_count := len(rows.tokens):
                step_count = min(-(-row_count // rows_per_step), _MAX_STEPS)
                encoder.fit(rows, step_count if encoder.is_trained else _INITIAL_STEPS)

    def restore(self, arrays: dict[str, Array], description: Any) -> None:
        super().restore(arrays, description)
        self.user_encoder.is_trained = self.item_encoder.is_trained = True


class CollaborativeFiltering(DeepCachNet):
    """Collaborative filtering: the SVDFeature estimator of `deepcachnet`, without features.

    Its inputs are one-hots of the user, cell, hour and item, and the item's age and recent demand.
    It supports `save` and `load`.

    Args:
        loss: The training objective: `request`, `ranking` or `rating`, as for `deepcachnet`.
        factors: The number of latent factors.
        pace: A multiplier for every learning rate.
        device: `cpu`, `cuda` or `cuda:N`.
    """

    needs = ()

    @validate_settings
    def __init__(
        self,
        loss: Annotated[Loss, CaseInsensitive] = "request",
        factors: FactorCount = 16,
        pace: LearningRateScale = 1.0,
        device: DeviceName = "cpu",
    ) -> None:
        super().__init__("none", loss, factors, pace, device)
