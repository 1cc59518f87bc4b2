"""The UMi and UMa channel models of 3GPP TR 38.901, and user rates by Shannon's formula.

LOS is line of sight, and NLOS its absence. Pairs of values are for LOS, then NLOS.
"""

from typing import NamedTuple

import numpy as np

from edgesim.common import units
from edgesim.common.arrays import Array
from edgesim.common.errors import ErrorCode, InputError
from edgesim.config.geography import RadioConfig

_USER_HEIGHT_M = 1.5
_LIGHT_SPEED_M_PER_S = 3e8
_LOS_STATE_CORRELATION_M = 50  # Table 7.6.3.1-2, for both models.
_THERMAL_NOISE_DBM_PER_HZ = -174.0
_MAX_TRANSFER_S = 30 * units.DAY_S


class _ChannelParameters(NamedTuple):
    height_m: float
    power_dbm: float
    los_coefficients: tuple[float, float, float]  # Constant, log distance, breakpoint term.
    nlos_coefficients: tuple[float, float, float]  # Constant, log distance, log frequency.
    shadowing_std_db: tuple[float, float]
    los_decay_m: float
    shadowing_correlation_m: tuple[float, float]  # Table 7.5-6.


_PARAMETERS = {
    "umi": _ChannelParameters(10, 44, (32.4, 21, 9.5), (22.4, 35.3, 21.3), (4, 7.82), 36, (10, 13)),
    "uma": _ChannelParameters(25, 49, (28, 22, 9), (13.54, 39.08, 20), (4, 6), 63, (37, 50)),
}


class Channel:
    """Distances are horizontal, and gains are linear power ratios."""

    def __init__(self, settings: RadioConfig) -> None:
        self.settings = settings
        self._parameters = parameters = _PARAMETERS[str(settings.model)]
        self._height_m = settings.height or parameters.height_m
        self.shadowing_std_db = np.array(parameters.shadowing_std_db, float) * settings.shadowing
        # The distances at which LOS shadowing, NLOS shadowing and the LOS state decay to 1/e.
        defaults_m = (*parameters.shadowing_correlation_m, _LOS_STATE_CORRELATION_M)
        self.correlation_m = np.array([settings.correlation or m for m in defaults_m], float)

    def compute_path_loss(self, distances_m: Array) -> Array:
        """Return the path loss in dB, with a last axis for LOS and NLOS."""
        frequency, height_gap_m = self.settings.frequency, self._height_m - _USER_HEIGHT_M
        log_distance = np.log10(np.hypot(distances_m, height_gap_m))
        log_frequency = np.log10(frequency / 1e9)
        breakpoint_m = (
            4 * (self._height_m - 1) * (_USER_HEIGHT_M - 1) * frequency / _LIGHT_SPEED_M_PER_S
        )
        constant, distance_factor, breakpoint_factor = self._parameters.los_coefficients
        near_db = distance_factor * log_distance
        far_db = 40 * log_distance - breakpoint_factor * np.log10(breakpoint_m**2 + height_gap_m**2)
        distance_db = np.where(distances_m < breakpoint_m, near_db, far_db)
        los_db = constant + 20 * log_frequency + distance_db
        constant, distance_factor, frequency_factor = self._parameters.nlos_coefficients
        nlos_db = constant + distance_factor * log_distance + frequency_factor * log_frequency
        return np.stack([los_db, np.maximum(los_db, nlos_db)], axis=-1)

    def compute_los_probability(self, distances_m: Array) -> Array:
        if self.settings.sight != "random":
            return np.full(distances_m.shape, float(self.settings.sight == "always"))
        ratio = 18 / np.maximum(distances_m, 18)
        return np.asarray(ratio + np.exp(-distances_m / self._parameters.los_decay_m) * (1 - ratio))

    def compute_mean_gain(self, distances_m: Array) -> Array:
        """Return the gain averaged over the LOS state and shadowing."""
        lognormal_means = np.exp((self.shadowing_std_db * np.log(10) / 10) ** 2 / 2)
        gains = 10 ** (-self.compute_path_loss(distances_m) / 10) * lognormal_means
        probability = self.compute_los_probability(distances_m)
        return np.asarray(probability * gains[..., 0] + (1 - probability) * gains[..., 1])

    def _compute_rates(self, sinr: Array) -> Array:
        """Return the bits per second of a user who has all of a cell's airtime."""
        settings = self.settings
        sinr = np.clip(sinr, 10 ** (settings.min_sinr / 10), 10 ** (settings.max_sinr / 10))
        return np.asarray(settings.bandwidth * np.log2(1 + sinr))

    def compute_airtimes(self, serving_gains: Array, interfering_gains: Array) -> Array:
        """Return the nanoseconds of airtime per byte. `interfering_gains` are sums over sites."""
        settings = self.settings
        power_dbm = self._parameters.power_dbm if settings.power is None else settings.power
        noise_db_per_hz = _THERMAL_NOISE_DBM_PER_HZ + settings.noise_figure - power_dbm
        noise = 10 ** (noise_db_per_hz / 10) * settings.bandwidth  # Relative to the power sent.
        sinr = serving_gains / (noise + settings.interference * interfering_gains)
        return 8e9 / self._compute_rates(sinr)

    def validate_item_size(self, size_bytes: int) -> None:
        if size_bytes * 8 / self._compute_rates(np.zeros(1))[0] > _MAX_TRANSFER_S:
            raise InputError(
                f"network.radio: at min_sinr, transferring an item of "
                f"{units.format_size(size_bytes)} exceeds the limit of 30 d. Raise bandwidth or "
                "min_sinr, or check the item sizes.",
                ErrorCode.LIMIT_EXCEEDED,
                key="network.radio",
            )
