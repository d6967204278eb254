"""Runs kubejoin on the managed host, over whatever connection the play has. The host needs no Python."""

import shlex

from ansible.plugins.action import ActionBase

from .report import Json, Report, flags, last_line, parse, refusal

_WINDOWS_CONNECTIONS = ("winrm", "psrp")


class Host:
    def __init__(self, action: ActionBase, options: Json) -> None:
        self._action, self._connection, self._options = action, action._connection, options
        transport, shell = self._connection.transport.rpartition(".")[2], self._connection._shell
        if transport in _WINDOWS_CONNECTIONS or getattr(shell, "_IS_WINDOWS", False):
            raise refusal(
                "option-unsupported",
                "kubejoin.fleet does not support Windows hosts.",
                f"this one has the {transport} connection and the {shell.SHELL_FAMILY} shell",
                fix="Leave it out of the play, and run kubejoin on the host itself.",
            )

    def run(self, verb: str, *words: str, secret: str | None = None) -> Report:
        """One command's report. `secret` is its standard input. A flag in `words` overrides an option."""
        options = self._options
        shared = [*flags("--root", options["root"]), *flags("--profile", options["profile"])]
        argv = [options["executable"], verb, *shared, *flags("--timeout", options["timeout"]), *words]
        line = f"{self._action._compute_environment_string()} {shlex.join([*argv, '--output=json'])}"
        done = self._execute(f"{line} </dev/null") if secret is None else self._with_secret(line, secret)
        if (report := parse(done["stdout"])) is None:
            raise refusal(
                "host-not-ready",
                f"kubejoin did not run on the host: {last_line(done['stdout'], done['stderr'])}",
                # The line ends in `true`, so only what comes before the shell can fail.
                fix="Correct the host's connection and `become` settings."
                if done["rc"]
                else "Install it there, or say where it is with `executable`.",
            )
        return report

    def _execute(self, line: str, given: bytes | None = None) -> Json:
        """The report says whether it failed. Ansible takes the exit codes 1 to 6 for sshpass's own."""
        return self._action._low_level_execute_command(f"{{ {line}; }} 2>&1; true", in_data=given)

    def _with_secret(self, line: str, secret: str) -> Json:
        """The secret travels as a file in a private directory, which is deleted before kubejoin starts.

        The connection's own input will not do: paramiko has none, and ssh then gives sudo no terminal.
        """
        action, shell = self._action, self._connection._shell
        if action._is_become_unprivileged():
            # No directory is private to two users, and Ansible would open this one to a group or to everyone.
            if not self._connection.has_pipelining:
                raise refusal(
                    "option-unsupported",
                    "This connection cannot hand a token to an unprivileged `become_user`.",
                    fix="Become root, log in as that user, or use the ssh connection.",
                )
            return self._execute(line, secret.encode())
        directory = action._make_tmp_path()
        try:
            path = shlex.quote(action._transfer_data(shell.join_path(directory, "token"), secret))
            return self._execute(f"{{ rm -f {path} && {line}; }} <{path}")
        finally:
            action._remove_tmp_path(directory, force=True)  # Also with ANSIBLE_KEEP_REMOTE_FILES.
