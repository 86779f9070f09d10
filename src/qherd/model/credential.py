"""Stored SSH keys, as far as anyone may see them."""

from datetime import datetime

from msgspec import Struct

DEFAULT = "default"
LARGEST_KEY = 64 << 10
TOO_LARGE = f"that is larger than the limit of {LARGEST_KEY >> 10} KB, so it is no SSH key"
NEEDS_PASSPHRASE = "the key needs its passphrase"


class Credential(Struct, frozen=True, kw_only=True):
    name: str
    type: str
    """As `ssh-keygen -l` names it: ED25519, RSA or ECDSA."""
    bits: int
    fingerprint: str
    public_key: str
    """A line for `authorized_keys`."""
    added_at: datetime
    default: bool = False
    clusters: tuple[str, ...] = ()
    """Those that log in with it."""


class NewCredential(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    key: str
    """The text of a private key file."""
    passphrase: str | None = None
    """Opens the key, and is not kept."""
    default: bool = False
    replace: bool = False

    def __repr__(self) -> str:
        return f"NewCredential(name={self.name!r})"
