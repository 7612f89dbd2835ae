"""Sort keyword arguments into the groups of options that planning takes."""

from orchestrator.catalog.selection import choose
from orchestrator.schema.options import ClusterOptions, MeasureOptions, SelectOptions

GROUPS = (SelectOptions, MeasureOptions, ClusterOptions)


def grouped(**options):
    assert options.keys() <= {name for group in GROUPS for name in group.model_fields}
    return tuple(group(**options) for group in GROUPS)


def selected(catalog, config=None, select=(), exclude=(), overrides=()):
    return choose(catalog, SelectOptions(config=config, select=select, exclude=exclude, overrides=overrides))
