"""The properties that a run's task and a forecaster's task derive from their plug-ins."""

from abc import ABC, abstractmethod
from pathlib import Path

from edgesim.plugins.loader import PluginSpec


class PluginTask(ABC):
    @property
    @abstractmethod
    def plugin_specs(self) -> list[PluginSpec]:
        """All plug-ins that the task's result depends on."""

    @property
    def has_user_code(self) -> bool:
        return any(spec.is_user_defined for spec in self.plugin_specs)

    @property
    def data_files(self) -> list[Path]:
        """The data files that the settings or the source of the task's plug-ins name."""
        return [file for spec in self.plugin_specs for file in spec.data_files]
