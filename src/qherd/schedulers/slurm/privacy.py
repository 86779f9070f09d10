"""Where Slurm's answers hold names. None of those recorded has an environment or a script."""

from qherd.schedulers.redaction import Privacy

_SEPARATOR = r"\x1f[A-Za-z]{8}"
_FIELD = rf"[^\x1f]*{_SEPARATOR}"

PRIVACY = Privacy(
    names=(
        # squeue: the user, then everything from the account on.
        r"(?m)^\d[^|\n]*\|\d+\|\w+\|([^|]*)\|",
        rf"(?s)(?:\x1e[^\x1e]*){{5}}\x1e(.*?)(?:{_SEPARATOR};\n|\Z)",
        # sacct: the user, the directory and the name.
        rf"(?m)^\d[\d_+,:%\[\]-]*{_SEPARATOR}(?:{_FIELD}){{6}}({_FIELD})(?:{_FIELD}){{3}}"
        rf"({_FIELD}{_FIELD})",
        r"(?m) (?:Reason|Comment|Extra)=(.*?)(?= Comment=| Extra=|$)",
        r"(?:(?:Allow|Deny)(?:Groups|Accounts)|Owner|User(?:Id)?|ClusterName) *= ?(\S+)",
    ),
    verbatim=(_SEPARATOR, r"%\d*[A-Za-z]"),
)
