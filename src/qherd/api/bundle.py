"""Joins the page's modules into one script, since a browser spends longer on thirty requests than
on running what they bring. It takes only the forms of import and export below, and no cycle."""

import re
from pathlib import Path

_IMPORT = re.compile(r'^import ?(?:\{([^}]*)\}|(\w+)) ?from ?"([^"]+)";', re.MULTILINE)
_DECLARATION = re.compile(r"^export ((?:async )?(?:function|class|const) (\w+))", re.MULTILINE)
_LIST = re.compile(r"\bexport ?\{([^}]*)\};?")
_DEFAULT = re.compile(r"\bexport default ")


def bundle(entry: Path) -> str:
    """Each module becomes a function's body, and runs once, after those that it imports."""
    numbers: dict[Path, int] = {}
    pieces = []

    def link(path: Path) -> int:
        def imported(found: re.Match[str]) -> str:
            names = found[1].replace(" as ", ": ") if found[1] else f"default: {found[2]}"
            return f"const {{{names}}} = $module{link((path.parent / found[3]).resolve())};"

        if path not in numbers:
            source = _IMPORT.sub(imported, path.read_text("utf-8"))
            body, exports = _without_exports(source)
            numbers[path] = len(numbers)
            head = f"// {path.parent.name}/{path.name}\nconst $module{numbers[path]} = (() => {{"
            pieces.append(f"{head}\n{body}\nreturn {{{', '.join(exports)}}};\n}})();\n")
        return numbers[path]

    link(entry)
    return "".join(pieces)


def _without_exports(source: str) -> tuple[str, list[str]]:
    exports = [name for _, name in _DECLARATION.findall(source)]
    for names in _LIST.findall(source):
        exports += (": ".join(name.split(" as ")[::-1]) for name in names.split(","))
    source, defaults = _DEFAULT.subn("const $default = ", source)
    exports += ["default: $default"] * defaults
    return _LIST.sub("", _DECLARATION.sub(r"\1", source)), exports
