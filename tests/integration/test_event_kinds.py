"""Every event kind is handled by every layer that dispatches on it."""

import pytest

import edgesim
from edgesim.config.events import EVENT_KINDS, DemandEvent, EventConfig
from edgesim.config.loader import load_scenario
from edgesim.model.network.event_handlers import EVENT_HANDLERS
from edgesim.report.text.event_descriptions import EVENT_DESCRIBERS
from tests.support.helpers import SMALL_ZIPF_SCENARIO, get_metrics

SCENARIO = SMALL_ZIPF_SCENARIO | {"replications": 1, "policies": ["lru"]}
# The keys without which a kind is invalid or has no effect.
REQUIRED_KEYS = {"resize": {"cache": "5 items"}}


def create_scenario(kind):
    return SCENARIO | {"events": [{"kind": kind, "at": "10 min", **REQUIRED_KEYS.get(kind, {})}]}


def list_kind_classes(base):
    """Return `base` and its descendants, except those that leave `kind` unconstrained."""
    descendants = [cls for child in base.__subclasses__() for cls in list_kind_classes(child)]
    return descendants if base.model_fields["kind"].annotation is str else [base, *descendants]


def test_every_event_class_is_in_the_table():
    assert set(list_kind_classes(EventConfig)) == set(EVENT_KINDS.values())


def test_every_network_event_has_a_handler():
    kinds = {kind for kind, cls in EVENT_KINDS.items() if not issubclass(cls, DemandEvent)}
    assert EVENT_HANDLERS.keys() == kinds


def test_every_kind_has_a_description():
    assert EVENT_DESCRIBERS.keys() == EVENT_KINDS.keys()


@pytest.mark.parametrize("kind", EVENT_KINDS)
def test_every_kind_changes_the_results_as_its_class_declares(kind):
    results = edgesim.run(create_scenario(kind))
    assert results.status.item() == "ok"
    assert not get_metrics(results).equals(get_metrics(edgesim.run(SCENARIO)))
    [event] = load_scenario(create_scenario(kind))[0].events
    assert (results.failed_ratio.item() > 0) == event.can_fail_links == (event.new_link_rate == 0)
