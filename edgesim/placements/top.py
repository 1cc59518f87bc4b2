"""The `top` placement."""

from typing import Annotated

from pydantic import Field

from edgesim.common import units
from edgesim.common.errors import PluginError
from edgesim.plugins.api.base import Placement, Plan
from edgesim.plugins.api.outlook import Outlook
from edgesim.plugins.api.settings import PositiveDuration, validate_settings


class Top(Placement):
    """Caches the items with the most expected requests per unit of capacity.

    Each period it prefetches every absent item of that set, regardless of the backhaul load. With
    video the items are segments, so it also chooses each video's qualities and prefix.

    Args:
        qualities: With video, the only qualities to prefetch, where -1 is the highest.
        prefix: With video, the most of each video's start to prefetch.
    """

    @validate_settings
    def __init__(
        self,
        qualities: Annotated[list[int], Field(min_length=1)] | None = None,
        prefix: PositiveDuration | None = None,
    ) -> None:
        self.qualities, self.prefix_s = qualities, None if prefix is None else units.seconds(prefix)

    def plan(self, outlook: Outlook) -> Plan:
        if self.qualities is None and self.prefix_s is None:
            return Plan(outlook.best)
        if not outlook.video:
            raise PluginError("has `qualities` or `prefix`, which require the section `video`")
        return Plan(outlook.video.select_best(self.qualities, self.prefix_s))
