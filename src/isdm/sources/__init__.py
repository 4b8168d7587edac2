"""A user's tables -> checked observations, laid out as species by rows."""

from isdm.sources.kinds import (
    Counts,
    Occupancy,
    OneTable,
    PresenceAbsence,
    PresenceOnly,
    PresencePoints,
    Source,
)
from isdm.sources.layout import Observations

__all__ = [
    "Counts",
    "Observations",
    "Occupancy",
    "OneTable",
    "PresenceAbsence",
    "PresenceOnly",
    "PresencePoints",
    "Source",
]
