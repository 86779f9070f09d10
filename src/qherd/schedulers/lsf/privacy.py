"""Where LSF's answers hold scripts and names."""

from qherd.schedulers.redaction import Privacy

_NAMED = (
    "USER|USER_GROUP|JOB_NAME|PROJ_NAME|JOB_DESCRIPTION|SUB_CWD|EXEC_CWD|OUTPUT_FILE|ERROR_FILE"
)
_NAMED_IN_HISTORY = (
    "Job Name|[Uu]ser|User Group|Project|Mail|Job Description|CWD|File|administrator"
)
_CHARACTER = r'(?:[^"\\]|\\.)'
_OF_A_SCRIPT = r"[\s;=#]"
_INDEX = r"(?:\[\d+\])?"

PRIVACY = Privacy(
    secrets=(
        # A job with no name is called by its command or its whole script.
        rf'(?s)"(?:JOB_NAME|COMMAND)": ?"(?={_CHARACTER}*?{_OF_A_SCRIPT})(.*?)'
        rf'(?={_INDEX}"\s*(?:,\s*"[A-Z_]+":|\}}\s*[,\]])|\Z)',
        rf"(?s)Job Name <(?=[^>]*?{_OF_A_SCRIPT})(.*?)(?={_INDEX}>, User <|\Z)",
        r"(?s)Command <(.*?)"
        r"(?=>, Job Description <|>?;?\n(?:\w{3} \w{3} +\d+ \d\d:|\nSummary of time)|\Z)",
    ),
    names=(
        rf'"(?:{_NAMED})": ?"({_CHARACTER}*)',
        rf"(?:{_NAMED_IN_HISTORY})(?: \(overwrite\))? <([^>]*)",
        r"(?m)^(?:USERS|ADMINISTRATORS):(.*)",
        r"My (?:cluster|master) name is (.*)",
    ),
    verbatim=(r"%[JI]", r"\bqherd:[0-9a-f]+\b"),
    wrap=r"\n {21}",
)
