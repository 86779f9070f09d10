"""Records as JSON and CSV."""

import re
import sys
from collections.abc import Sequence

import msgspec

from qherd.cli.terminal import plain


def print_json(value: object) -> None:
    encoded = msgspec.json.encode(value)
    if sys.stdout.isatty():
        # JSON leaves these control characters as they are, and a terminal would act on them.
        text = msgspec.json.format(encoded).decode()
        encoded = re.sub("[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text).encode()
    sys.stdout.flush()
    sys.stdout.buffer.write(encoded)
    sys.stdout.buffer.write(b"\n")
    sys.stdout.flush()


def print_csv(
    records: Sequence[msgspec.Struct], kind: type[msgspec.Struct], heading: bool = True
) -> None:
    import csv

    fields = kind.__struct_encode_fields__
    on_terminal = sys.stdout.isatty()

    def cell(value: object) -> object:
        if isinstance(value, str):
            # A spreadsheet would run such a cell as a formula.
            text = f"'{value}" if value.lstrip(" \n")[:1] in tuple("=+-@\t\r") else value
            return plain(text) if on_terminal else text
        if isinstance(value, bool | dict | list | tuple):
            return cell(msgspec.json.encode(value).decode())
        return value

    writer = csv.writer(sys.stdout)
    if heading:
        writer.writerow(fields)
    writer.writerows(
        [cell(row.get(name)) for name in fields] for row in map(msgspec.to_builtins, records)
    )
