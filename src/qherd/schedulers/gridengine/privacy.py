"""Where Grid Engine's answers hold environments and names."""

from qherd.schedulers.redaction import Privacy

_SECRET = "JB_(?:env_list|context|job_args|script_ptr|submission_command_line)"
_NAMED = (
    "JB_(?:name|job_name|owner|group|account|project|department|cwd|script_file)|full_job_name"
    "|MR_user|MR_host|PN_path|JRE_job_name|(?:ad_)?predecessor_jobs_req"
)
_NAMED_LINES = (
    "owner|group|project|department|jobname|account|cwd|deleted_by|administrator_mail"
    "|x?user_lists|owner_list|x?projects"
)

PRIVACY = Privacy(
    secrets=(
        rf"(?s)<{_SECRET}>(.*?)(?:</{_SECRET}>|\Z)",
        # A value may hold raw newlines, so only what looks like the next padded key ends it.
        r"(?ms)^(?:submit_cmd(?:_line)?|env_list|context|job_args):? +(.*?)"
        r"(?=\n[a-z_]+:?  |\n={20}|\nTotal System|\n*\Z)",
    ),
    names=(
        rf"<(?:{_NAMED})>([^<]*)",
        rf"(?m)^(?:{_NAMED_LINES}) +(.*)",
        r" -[uUPA] (\S+)",
    ),
    verbatim=(r"%lt;", r"(?<=<JB_account>)sge(?=<)", r"\$(?:USER|JOB_ID|JOB_NAME|TASK_ID)\b"),
)
