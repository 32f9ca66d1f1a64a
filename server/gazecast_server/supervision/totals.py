"""The metrics of several processes as those of one server."""

from collections.abc import Iterable

from prometheus_client.metrics_core import Metric
from prometheus_client.samples import Sample

_TIMES = ("_created", "_start_time_seconds")


def added(families: Iterable[Metric]) -> list[Metric]:
    """Of times at which something began, the earliest counts."""
    totals: dict[str, Metric] = {}
    samples: dict[tuple[object, ...], Sample] = {}
    for family in families:
        totals.setdefault(family.name, Metric(family.name, family.documentation, family.type))
        for sample in family.samples:
            key = family.name, sample.name, *sorted(sample.labels.items())
            if known := samples.get(key):
                values = known.value, sample.value
                value = min(values) if sample.name.endswith(_TIMES) else sum(values)
                sample = sample._replace(value=value)
            samples[key] = sample
    for (name, *_), sample in samples.items():
        totals[str(name)].samples.append(sample)
    return list(totals.values())


def lasting(families: Iterable[Metric]) -> list[Metric]:
    """Those that must not fall when their process has ended."""
    return [family for family in families if family.type in ("counter", "histogram")]
