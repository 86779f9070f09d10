"""Reading private key files. No message quotes any part of one."""

import base64
import hashlib
import re
import textwrap
from typing import NamedTuple

from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from qherd.model.credential import LARGEST_KEY, NEEDS_PASSPHRASE, TOO_LARGE
from qherd.model.errors import Invalid

_BEGIN = re.compile(r"-----BEGIN ((?:[A-Z]+ )?PRIVATE KEY)-----")
_HEADER = re.compile(r"(Proc-Type|DEK-Info): *(\S+)")
_PUBLIC = re.compile(r"PUBLIC KEY|BEGIN CERTIFICATE|\b(ssh|ecdsa|sk)-[\w@.-]+\s+AAAA")
_SSH_CURVES = (ec.SECP256R1, ec.SECP384R1, ec.SECP521R1)
_SHORTEST_RSA = 1024
_OTHER_TYPE = (
    "qherd cannot store this kind of key; it takes ed25519, ECDSA and RSA of at least "
    f"{_SHORTEST_RSA} bits, and none that needs a hardware token"
)


class Key(NamedTuple):
    type: str
    bits: int
    public: str
    private: bytes
    """In OpenSSH's format, with no passphrase."""

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(base64.b64decode(self.public.split()[1])).digest()
        return f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}"


def read_key(text: str, passphrase: str | None) -> Key:
    key = _opened(_tidied(text), passphrase)
    if isinstance(key, ed25519.Ed25519PrivateKey):
        kind, bits = "ED25519", 256
    elif isinstance(key, rsa.RSAPrivateKey) and key.key_size >= _SHORTEST_RSA:
        kind, bits = "RSA", key.key_size
    elif isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, _SSH_CURVES):
        kind, bits = "ECDSA", key.key_size
    else:
        raise Invalid(_OTHER_TYPE)
    encoding = serialization.Encoding
    public = key.public_key().public_bytes(encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    private = key.private_bytes(
        encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    return Key(kind, bits, public.decode(), private)


def _tidied(text: str) -> bytes:
    """The one private key in the text, however its lines were ended, indented or joined."""
    if len(text) > LARGEST_KEY:
        raise Invalid(TOO_LARGE)
    if len(begins := list(_BEGIN.finditer(text))) != 1:
        raise Invalid("that holds several keys; add one at a time" if begins else _what_else(text))
    [begin] = begins
    body, end, _ = text[begin.end() :].partition(f"-----END {begin[1]}-----")
    if not end:
        raise Invalid("the key is cut short: its END line is missing")
    body = re.sub(r"\\[rn]", "\n", body)
    headers = "".join(f"{name}: {value}\n" for name, value in _HEADER.findall(body))
    lines = textwrap.wrap("".join(_HEADER.sub("", body).split()), 64)
    return "\n".join([begin[0], *([headers] if headers else []), *lines, end, ""]).encode()


def _what_else(text: str) -> str:
    if "PuTTY-User-Key-File" in text:
        return (
            "that is a PuTTY key; convert it with `puttygen KEY.ppk -O private-openssh -o KEY`, "
            "or PuTTYgen's Conversions menu"
        )
    if "\0" in text:
        return "that is binary or UTF-16 text; give an OpenSSH or PEM key, saved as UTF-8"
    if _PUBLIC.search(text):
        return "that is a public key; give the private one, usually the same name without .pub"
    return "that is no OpenSSH or PEM private key: it has no `BEGIN ... PRIVATE KEY` line"


def _opened(block: bytes, passphrase: str | None) -> object:
    """A passphrase that the key does not need is ignored."""
    is_openssh = block.startswith(b"-----BEGIN OPENSSH")
    load = serialization.load_ssh_private_key if is_openssh else serialization.load_pem_private_key
    try:
        try:
            return load(block, None)
        except TypeError:
            if not passphrase:
                raise Invalid(NEEDS_PASSPHRASE) from None
        except ValueError:
            raise Invalid("the key is damaged; copy the whole file again") from None
        return load(block, passphrase.encode())
    except Invalid:
        raise
    except UnsupportedAlgorithm as error:
        if "cipher" not in str(error).lower():
            raise Invalid(_OTHER_TYPE) from None
        raise Invalid(
            "qherd cannot open that key's cipher; change it with `ssh-keygen -p -Z aes256-ctr`"
        ) from None
    except (ValueError, InvalidTag):
        raise Invalid("the passphrase is wrong") from None
