"""The predictors `federated` and `centralized`."""

from typing import Annotated, Any, Literal, override

from pydantic import Field

import edgesim
from edgesim.plugins.api.settings import PositiveDuration, validate_settings
from edgesim.predictors.federation import growth_network
from edgesim.predictors.federation.averager import ModelAverager
from edgesim.predictors.federation.devices import (
    DEFAULT_EPOCHS,
    DEFAULT_LEARNING_RATE,
    CentralizedClients,
    FederatedClients,
)
from edgesim.predictors.federation.server import PopularityServer
from edgesim.predictors.federation.tuner import create_total_counts

type Mixing = Literal["auto"] | Annotated[float, Field(ge=1e-6, le=1)]
type RoundWindow = Annotated[int, Field(ge=1, le=100)]
type EpochCount = Annotated[int, Field(ge=0, le=1000)]
type LocalLearningRate = Annotated[float, Field(ge=0, le=100)]

# With `noise` every item has a nonzero sum, so each server has a column for it.
_MAX_CELL_ITEMS = 20_000_000
_MAX_HISTORY_VALUES = 400_000_000  # Cells × items × `window`.


class FederatedPopularity(edgesim.Federated):
    """Federated popularity prediction, after Qi and Yang. Requests stay on the devices.

    In each round the server broadcasts its popularity p̂ and a small network. Device k has the
    preference q_k, which is each item's share of its requests in the round, and computes:

        w_k = a·q_k + (1 − a)·p̂

    It trains the network to predict w_k from its earlier values, and uploads its prediction ŵ_k
    for the next round and its model. The server receives only sums. It sets p̂ = Σ_k v_k·ŵ_k, where
    v_k is the device's share of the requests, and averages the models with the same weights.

    It needs a `user` column. With `noise`, it is limited to 20 million cells × items, and to 400
    million cells × items × `window`.

    Args:
        mixing: The weight a of the latest round. `auto` selects it by backtesting.
        window: The number of earlier rounds that the network takes as inputs.
        local_epochs: The gradient steps of a device per round. With 0 the network stays
            untrained, and predicts ŵ = w.
        learning_rate: The step size of a device's gradient descent.
    """

    skips_empty_periods = True
    _clients_class: type[FederatedClients] = FederatedClients

    @validate_settings
    def __init__(
        self,
        mixing: Mixing = "auto",
        window: RoundWindow = 4,
        local_epochs: EpochCount = DEFAULT_EPOCHS,
        learning_rate: LocalLearningRate = DEFAULT_LEARNING_RATE,
        **protocol: Any,
    ) -> None:
        super().__init__(**protocol)
        self.fixed_mixing = None if mixing == "auto" else mixing
        self.window, self.epoch_count, self.learning_rate = window, local_epochs, learning_rate
        if self.noise:
            self.max_cell_items = min(_MAX_CELL_ITEMS, _MAX_HISTORY_VALUES // window)

    def start(self) -> None:
        self._initial_model = growth_network.create_parameters(self.window)
        self._total_counts = create_total_counts()

    def clients(self) -> edgesim.Clients:
        return self._clients_class(
            self._initial_model, self.epoch_count, self.learning_rate, self.context.rng
        )

    @override
    def server(self, cell: int) -> edgesim.Server:
        noise_deviation = self.compute_noise_deviation(table_count=2)
        is_trained = self.epoch_count and self.learning_rate
        return PopularityServer(
            self.context,
            self._initial_model,
            mixing=self.fixed_mixing,
            window=self.window,
            averager=ModelAverager(self._initial_model, noise_deviation) if is_trained else None,
            is_clipped=self.clip is not None,
            total_counts=self._total_counts,
        )


class Centralized(FederatedPopularity):
    """The method of `federated` on collected requests, as a baseline without privacy.

    Devices upload their records, which are forwarded to the core at 16 bytes each. One model
    trains on a whole cohort's examples. There is no rounding, minimum cohort size or noise.

    Args:
        mixing: The weight of the latest round in the popularity. `auto` selects it by backtesting.
        window: The number of earlier rounds that the network takes as inputs.
        epochs: The gradient steps per round.
        learning_rate: The step size of gradient descent.
        participation: The probability that a device with new records joins a round.
        dropout: The probability that a device that joined fails before its upload.
        deadline: The time limit of each phase of a round, at most a third of the period. If it is
            omitted, it is a tenth of the period.
    """

    needs = ()
    collects_records = True
    _clients_class = CentralizedClients

    @validate_settings
    def __init__(
        self,
        mixing: Mixing = "auto",
        window: RoundWindow = 4,
        epochs: EpochCount = DEFAULT_EPOCHS,
        learning_rate: LocalLearningRate = DEFAULT_LEARNING_RATE,
        participation: Annotated[float, Field(ge=0, le=1)] = 1.0,
        dropout: Annotated[float, Field(ge=0, le=1)] = 0.0,
        deadline: PositiveDuration | None = None,
    ) -> None:
        protocol = {"participation": participation, "dropout": dropout, "deadline": deadline}
        super().__init__(mixing, window, epochs, learning_rate, min_cohort=1, **protocol)
