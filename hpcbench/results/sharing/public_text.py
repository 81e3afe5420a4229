"""What each kind of text becomes in an export."""

import hashlib
import re
from collections.abc import Iterable

from hpcbench import console
from hpcbench.results.model import Results
from hpcbench.results.sharing.aliases import Aliases
from hpcbench.results.sharing.scrubbing import Scrubber, is_address, private_words
from hpcbench.results.sharing.vocabulary import built_in, shipped_words
from hpcbench.results.site_folder import DEFAULT_NAMES

# Two of 2,000 nodes would share an alias in one fleet of 4,500.
_HOST_DIGITS = 10
# What a row's name is joined with: bf16@a100x4, opt-4n, t5@batch_size=8.
_JOINTS = re.compile(r"([@=,+\[\]]|-\d+n(?![\w-])|x\d+(?![\w-]))")


class PublicText:
    """Patterns cannot make free text safe. So anonymized, a name is one that hpcbench ships, or an alias."""

    def __init__(self, results: Results, aliases: Aliases, *, anonymize: bool, keep_text: bool) -> None:
        self.keep_text = keep_text
        self.hides_names = anonymize and not keep_text
        self.hides_hosts = anonymize
        self._aliases = aliases
        words = private_words(results.private)
        plain = Scrubber(words, False)
        # A host that is an address, or is named after its user, is always hidden.
        hidden = [host for host in results.hosts if anonymize or plain.text(host) != host]
        self._hosts = {host: host for host in results.hosts}
        self._hosts |= {host: aliases.of("anon", host, _HOST_DIGITS) for host in hidden}
        if anonymize:
            short = {host.partition(".")[0]: new for host, new in self._hosts.items() if not is_address(host)}
            words = short | self._hosts | words
        self._scrubber = Scrubber(words, anonymize)
        self._known = shipped_words().union(*(_row_words(row.workload, row.model) for row in results.rows))

    def host(self, name: str) -> str:
        return self._hosts.get(name, "")

    def cluster(self, name: str) -> str:
        """A site tells clusters apart by it, so it must be this site's alone, and the same in every run."""
        if name in DEFAULT_NAMES:
            console.note(
                f'many clusters are called "{name}". Give this one a name of its own with --cluster.'
            )
            return self._aliases.of(f"{name}-", name)
        if any(alias in self._scrubber.text(name) for host, alias in self._hosts.items() if alias != host):
            console.note("this cluster is named after a host. Give it a name of its own with --cluster.")
            return self._aliases.of("anonymous-", name)
        return self._scrubber.text(name)

    def name(self, text: str, prefix: str) -> str:
        """A name that someone chose, as of a run or a switch."""
        if text in shipped_words():
            return text
        return self._aliases.of(prefix, text) if self.hides_names else self._scrubber.text(text)

    def place(self, text: str, prefix: str) -> str:
        """A switch or a node's feature, which is hidden whenever hosts are."""
        return self._aliases.of(prefix, text, 8) if self.hides_hosts else self._scrubber.text(text)

    def row_name(self, text: str) -> str:
        """Piece by piece. A user called bert must not rename the suites' benchmarks."""
        if text in self._known:
            return text
        pieces = _JOINTS.split(text)
        for at, piece in enumerate(pieces):
            if at % 2 == 0 and not self.is_known(piece):
                pieces[at] = self.name(piece, "own-")
        return "".join(pieces)

    def is_known(self, text: str) -> bool:
        return text in self._known or bool(re.fullmatch(r"\d{1,4}(\.\d+)?", text))

    def label(self, text: str, otherwise: str = "") -> str:
        """A few words that mean nothing under an alias, such as a tag or a unit."""
        if text in shipped_words():
            return text
        return otherwise if self.hides_names else self._scrubber.text(text)

    def free(self, text: str, otherwise: str = "") -> str:
        """Sentences, which are published only on request."""
        if text in shipped_words():
            return text
        return self._scrubber.text(text) if self.keep_text else otherwise

    def scrubbed(self, text: str) -> str:
        """hpcbench's own sentences, which may quote a path."""
        return self._scrubber.text(text)

    def reported(self, text: str) -> str:
        """What hardware or a package said. A version such as 12.1.0.105 is no address."""
        return text if text in shipped_words() else self._scrubber.without_words_and_paths(text)

    def opaque(self, text: str) -> str:
        """Equal texts stay equal, which is all that a vote among them needs."""
        return ",".join(self._aliases.of("text", piece, 10) for piece in text.split(","))

    def uuid(self, text: str) -> str:
        """A part keeps its history. A UUID is too long to guess, so a plain export needs no key for it."""
        if self.hides_hosts or not text:
            return self._aliases.of("part", text, 12)
        return f"part{int(hashlib.sha256(text.encode(errors='replace')).hexdigest()[:10], 16)}"


def _row_words(workload: str, model: str) -> Iterable[str]:
    """Options and GPU models give a row's name its suffixes."""
    definition = built_in(workload)
    return {
        model.replace(" ", "_"),
        *re.findall(r"[a-z0-9]+", model.lower()),
        *(definition.words if definition else ()),
    }
