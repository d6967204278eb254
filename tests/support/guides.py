"""Runs a guide's shell blocks as they are written, on lab machines. Only their placeholders change."""

import re

from support.manual import DOCS, blocks


class Guide:
    def __init__(self, name):
        sections = re.split(r"^##+ (.*)\n", (DOCS / "guides" / name).read_text(), flags=re.M)
        self._waiting = {
            heading: re.findall(r"```sh\n(.*?)```", text, re.S)
            for heading, text in zip(["", *sections[1::2]], sections[::2], strict=True)
        }
        self._ran = set()

    def script(self, heading, block=0, values=None):
        """One block under a heading, with each key of `values` replaced. It counts as run."""
        text = self._waiting[heading][block]
        self._ran.add((heading, block))
        if values:
            placeholder = "|".join(map(re.escape, sorted(values, key=len, reverse=True)))
            text = re.sub(placeholder, lambda found: str(values[found[0]]), text)
        return text

    def run(self, heading, on, block=0, values=None, *, exit_code=0, **options):
        """Runs it as root on the machine `on`, in a shell that stops at the first command that fails."""
        script = self.script(heading, block, values)
        done = on.run("bash", "-e", "-o", "pipefail", "-c", script, **options)
        assert done.returncode == exit_code, f"{script}\n{done.stdout}{done.stderr}"
        return done

    def not_run(self):
        """The blocks that no test has run, by heading and position."""
        return [
            (heading, block)
            for heading, blocks in self._waiting.items()
            for block in range(len(blocks))
            if (heading, block) not in self._ran
        ]


def quoted(name, language):
    """A guide's one block in another language, such as a configuration to add or an error to expect."""
    [block] = blocks(f"guides/{name}", language)
    return block
