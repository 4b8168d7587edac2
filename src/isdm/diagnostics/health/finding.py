"""One row of `check`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

Status = Literal["PASS", "WARN", "FAIL"]


@dataclass(frozen=True)
class Finding:
    """What was measured and what it means, with an `action` unless it passed."""

    component: str
    status: Status
    value: float
    message: str
    action: str

    @classmethod
    def of(
        cls,
        component: str,
        value: float,
        message: str,
        action: str,
        *,
        warn: bool | np.bool_,
        fail: bool = False,
    ) -> Finding:
        status: Status = "FAIL" if fail else "WARN" if warn else "PASS"
        return cls(
            component, status, float(value), message, action if warn or fail else "None needed."
        )
