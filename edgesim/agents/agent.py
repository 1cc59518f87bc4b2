"""`edgesim.Agent`, which runs a trained agent as a policy."""

from abc import abstractmethod
from typing import Any

from edgesim.agents.codec import Observation, ObservationCodec, validate_column_count
from edgesim.common.errors import InputError, PluginError
from edgesim.plugins.api.feedback import CacheFeedback, FeedbackPredictor
from edgesim.plugins.api.period import Period


class Agent(FeedbackPredictor):
    """The base class of a reinforcement-learning agent that is listed in `policies`.

    Implement `act`. Observations and actions are those of `make_env`, so an agent gets the same
    results in a run as in the environment with the same settings and replication.

    Attributes:
        columns: The number of items in each cell's observation, as passed to `make_env`. If None,
            the environment's default applies.
        period: The period that has just finished, like the environment's `period`.
    """

    columns: int | None = None
    period: Period

    # Name-mangled and created on first use, so that subclasses can override `__init__` and `start`
    # freely.
    __codec: ObservationCodec | None = None

    @abstractmethod
    def act(self, observation: Observation) -> Any:
        """Return the action for the next period.

        Args:
            observation: Arrays by name, as in the observation space of `make_env`.

        Returns:
            Non-negative scores with a row per cell and a column per observed item.
        """

    def observe_feedback(self, feedback: CacheFeedback) -> None:
        self.__feedback = feedback

    def observe(self, period: Period) -> None:
        if self.__codec is None:
            column_count = self.__feedback.column_count if self.columns is None else self.columns
            try:
                self.__codec = ObservationCodec(
                    period.cells, validate_column_count(column_count, period.cells)
                )
            except InputError as error:
                raise PluginError(
                    f"has an invalid setting: {str(error).removesuffix('.')}"
                ) from None
        self.period = period
        self.__observation = self.__codec.encode_observation(period, self.__feedback)

    def predict(self) -> Any:
        assert self.__codec
        return self.__codec.decode_action(self.act(self.__observation))
