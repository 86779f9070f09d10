"""Where the answers of PBS and Torque hold environments and names, as text, JSON or XML."""

from qherd.schedulers.redaction import Privacy

_SECRET = "Variable_List|[Ss]ubmit_arg(?:ument)?s|argument_list|job_arguments|executable"
# A value may hold raw newlines, so only an attribute that is known to come later ends it.
_LATER = (
    "comment|etime|euser|egroup|queue_rank|queue_type|umask|run_count|eligible_time|[Ee]xit_status"
    r"|[Ss]ubmit_arg(?:ument)?s|estimated\.\w+|array(?:_\w+)?|history_timestamp|start_time|project"
    "|Submit_Host"
)
_NAMED = (
    "Job_Name|Job_Owner|Account_Name|Mail_Users|User_List|group_list|euser|egroup|project|jobdir"
    "|Output_Path|Error_Path|init_work_dir|acl_users|acl_groups|managers|operators|note"
)

PRIVACY = Privacy(
    secrets=(
        rf"(?s)<(?:{_SECRET})>(.*?)(?:</(?:{_SECRET})>|\Z)",
        rf'(?s)\b(?:{_SECRET})(?: = |":)(.*?)'
        rf'(?=\n    (?:{_LATER}) = |\n +"(?:{_LATER})":|\n\nJob Id: \d|\n*\Z)',
    ),
    names=(
        rf"<(?:{_NAMED})>([^<]*)",
        rf'\b(?:{_NAMED})(?: = |":)(.*)',
        r"(?<![\w.+-])([A-Za-z][\w.+-]*)@",
        # qstat -a, showq and tracejob.
        r"(?m)^\d\S* +(\S+) +\S+ +(\S.{0,80}?)(?: +\S+){5} +[A-Z] +[\d:*-]+ *$",
        r"(?m)^ *\d\S* +(\S+) +\w+ +\d+ +\S+ +\w{3} \w{3} ",
        r"\b(?:(?:user|group|account|jobname|owner|requestor|job name) ?= ?|request of )(\S+)",
    ),
    verbatim=(r"\^array_index\^",),
    wrap=r"\n\t",
)
