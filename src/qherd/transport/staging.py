"""Submitting at most once, by way of a private directory on the cluster for each token.

Whoever creates the directory's `.claim` first decides its fate: the sender, which then submits and
saves the answer, or a later inquiry, whose fence stops a sender that is still on its way.
"""

from collections.abc import Collection, Sequence
from shlex import join, quote

from msgspec import Struct

from qherd.model.command import Command, Reply
from qherd.model.request import Submission
from qherd.transport.account import Account
from qherd.transport.script import VARIABLE_NAME, Step, exports, unset_prefixed
from qherd.transport.shell import Shell

KEPT_DAYS = 7

# Only builtins run for each job: a process more would cost a fifth of what sbatch does.
_FUNCTIONS = """
qherd_claim() { set -C; echo "$1" >"$d/.claim"; s=$?; set +C; return $s; }
qherd_exit() { return "$1"; }
qherd_show() { while IFS= read -r l || [ -n "$l" ]; do printf '%s\\n' "$l"; done <"$d/$1"; }
qherd_answer() { qherd_show .out; qherd_show .err >&2; }
"""


class Inquiry(Struct, frozen=True):
    fenced: bool
    """No sender has claimed the directory, and now none can."""
    reply: Reply | None
    """The submit command's saved answer, if it has finished."""


def sweeping(root: str, pattern: str, spared: Collection[str], remover: str) -> Step:
    """Runs `remover` on the old directories in `root` whose names match."""
    names = f"-name {quote(pattern)}" + "".join(f" ! -name {quote(name)}" for name in spared)
    old = f"-mindepth 1 -maxdepth 1 -type d {names} -mtime +{KEPT_DAYS - 1}"
    return Step(f"(cd {quote(root)} && find . {old} -exec {remover} {{}} +)")


class Staging:
    def __init__(self, shell: Shell, account: Account) -> None:
        self._shell = shell
        self._account = account
        self._root = account.resolve(shell.settings.staging)

    def script_path(self, submission: Submission) -> str:
        return f"{self._root}/{submission.token}/{submission.script_name}"

    async def send(
        self,
        submissions: Sequence[tuple[Submission, Command]],
        *,
        ignoring: Sequence[str],
        keeping: Sequence[str],
    ) -> list[Reply]:
        """Stops at the first failure: those that have no reply were never attempted.

        Variables whose names start as in `ignoring` are unset, and those as in `keeping` are the
        account's even when the job inherits the caller's environment.
        """
        program = quote(self._shell.program(submissions[0][1].argv[0], self._account))
        prelude = (
            f"{self._account.prelude}{unset_prefixed(ignoring)}"
            f"qherd_program=$(command -v {program} || echo {program})\n"
            f"{self._prepare([submission.token for submission, _ in submissions])}"
        )
        steps = []
        for submission, command in submissions:
            script = quote(submission.script.decode(errors="surrogateescape"))
            submit = self._submit_text(submission, command, tuple(ignoring), tuple(keeping))
            text = (
                f"{self._select(submission.token)}; qherd_claim sender && {{\n"
                f"{{ printf %s {script} >{quote(self.script_path(submission))} && {submit}; "
                '} >"$d/.out" 2>"$d/.err"\n'
                's=$?; echo $s >"$d/.status"; qherd_answer; qherd_exit $s; }'
            )
            steps.append(Step(text, stop_on_error=True))
        return await self._shell.sessions.run(prelude, steps)

    async def inquire(self, tokens: Sequence[str]) -> list[Inquiry]:
        steps = [
            Step(
                f"{self._select(token)}; qherd_claim fence 2>/dev/null\n"
                'c= s=; { read -r c <"$d/.claim"; read -r s <"$d/.status"; } 2>/dev/null\n'
                'echo "$c $s"; [ -z "$s" ] || qherd_answer'
            )
            for token in tokens
        ]
        inquiries = []
        for reply in await self._shell.sessions.run(self._prepare(tokens), steps):
            heading, _, stdout = reply.stdout.partition(b"\n")
            claimant, _, status = heading.partition(b" ")
            saved = Reply(int(status), stdout, reply.stderr) if status.isdigit() else None
            inquiries.append(Inquiry(claimant == b"fence", saved))
        return inquiries

    async def sweep(self, unsettled: Collection[str]) -> None:
        """Removes old directories, and only those that are named and claimed as qherd's are."""
        remove = quote('for d; do [ ! -f "$d/.claim" ] || rm -rf "$d"; done')
        ours = sweeping(self._root, f"{'[0-9a-f]' * 16}*", unsettled, f"sh -c {remove} sh")
        await self._shell.sessions.run("", [ours])

    def _prepare(self, tokens: Sequence[str]) -> str:
        # The subshell keeps the umask from reaching the job.
        directories = join(f"{self._root}/{token}" for token in tokens)
        return f"{_FUNCTIONS}(umask 077; mkdir -p {directories})\n"

    def _select(self, token: str) -> str:
        return f"d={quote(f'{self._root}/{token}')}"

    def _submit_text(
        self,
        submission: Submission,
        command: Command,
        ignoring: tuple[str, ...],
        keeping: tuple[str, ...],
    ) -> str:
        """Values go through the script, not arguments, where other users could read them."""
        account = self._account
        variables = submission.env | command.env
        functions = account.environment
        if submission.inherited is not None:
            inherited = {
                k: v for k, v in submission.inherited.items() if not k.startswith(ignoring)
            }
            site = {k: v for k, v in account.environment.items() if k.startswith(keeping)}
            setup = {k: v for k, v in account.from_setup.items() if k not in inherited}
            variables = functions = setup | inherited | site | variables
        # Exported bash functions, `module` among them, have names that only `env` can set.
        odd = [f"{k}={v}" for k, v in functions.items() if not VARIABLE_NAME.fullmatch(k)]
        stdin = quote(command.stdin_path or "/dev/null")
        launcher = join(["exec", "/usr/bin/env", "--", *odd]) if odd else "exec"
        body = (
            f"cd {quote(submission.directory)} || exit\n{exports(variables)}"
            f'{launcher} "$1" {join(command.argv[1:])} <{stdin}'
        )
        if submission.inherited is None:
            return f'(set -- "$qherd_program"; {body})'
        return f'printf %s {quote(body)} | env -i /bin/sh -s -- "$qherd_program"'
