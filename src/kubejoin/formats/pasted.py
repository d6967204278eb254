"""What comes along when another tool's join line is pasted."""

import re
from collections.abc import Sequence

_COMMAND = re.compile(r"(sudo )?(\S*[/\\])?(kubeadm|microk8s|kubejoin)(\.exe)? join")
_CONTINUATION = re.compile(r"[\\\s]+(?=--[a-z]|\Z)")


def without_command(words: Sequence[str]) -> list[str]:
    """The words after a leading `sudo kubeadm join` or the like, or all of them if there is none."""
    length = next((count for count in (2, 3) if _COMMAND.fullmatch(" ".join(words[:count]))), 0)
    return list(words[length:])


def without_continuation(word: str) -> str:
    """A flag without the backslash, or the space that it escaped, of a line that was pasted as one."""
    found = _CONTINUATION.match(word)
    return word[found.end() :] if found else word
