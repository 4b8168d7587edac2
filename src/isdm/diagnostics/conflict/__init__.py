"""Whether sources agree: their shared slopes are set free, refitted and compared."""

from isdm.diagnostics.conflict.differences import conflict
from isdm.diagnostics.conflict.result import Conflict

__all__ = ["Conflict", "conflict"]
