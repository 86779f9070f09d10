"""The `[store]` table."""

from typing import Any

from msgspec import Struct

from qherd.config.values import Text, convert


class StoreSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    url: Text | None = None


def store_settings(table: Any) -> StoreSettings:
    return convert(table, StoreSettings, "store")
