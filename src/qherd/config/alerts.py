"""The `[alerts.NAME]` tables."""

from collections.abc import Set
from typing import Any

from msgspec import Struct

from qherd.config.values import convert


class AlertRule(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


def alert_rule(name: str, table: Any, clusters: Set[str]) -> AlertRule:
    return convert(table, AlertRule, f"alerts.{name}")
