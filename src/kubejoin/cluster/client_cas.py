"""The CAs whose client certificates the API server accepts, and those that it once did."""

from contextlib import suppress

from kubejoin.cluster.ca_keys import keys_of, one_for_each_key, signers_of
from kubejoin.findings import Failure, Malformed
from kubejoin.formats.fields import text_at
from kubejoin.frozen import frozen
from kubejoin.kube.api import Api, config_map_path
from kubejoin.kube.ca_names import CaNames, listen_for_names, name_of, names_of
from kubejoin.kube.dial import dial
from kubejoin.kube.tls import verifying_context
from kubejoin.pki.certificate import Bundle, Certificate, load_bundle

_RECORD = config_map_path("kube-system", "extension-apiserver-authentication")


@frozen
class ClientCas:
    """Each list has one certificate for each key. `is_bundle` says that --client-ca-file holds several."""

    accepted: Bundle = ()
    dropped: Bundle = ()
    is_bundle: bool = False


def read_client_cas(api: Api, root: Bundle) -> ClientCas:
    """The API server adds each client CA to a ConfigMap and takes none out, so its handshake decides."""
    recorded: Bundle = ()
    named = CaNames()
    with suppress(Malformed):
        recorded = load_bundle(text_at(api.get_or_empty(_RECORD), "data", "client-ca-file").encode())
    if len(recorded) > 1:
        context = verifying_context(api.server.ca)
        named = listen_for_names(context)
        with suppress(Failure):
            dial(api.server.route(), context, api.run)[0].close()
    return sort_out(recorded, named, root, api.peer.chain if api.peer else ())


def sort_out(recorded: Bundle, named: CaNames, root: Bundle, served: Bundle) -> ClientCas:
    """Which of the `recorded` CAs a server still accepts that `named` these subjects.

    Among CAs of one name, the likeliest to be left are the server's own, then those in `root`, then the newest.
    """
    members, room = one_for_each_key(recorded), names_of(recorded) & named
    in_root, own = keys_of(root), keys_of(signers_of(served, members))
    if not room:  # There was no need to ask, or a gateway answered.
        return ClientCas(tuple(each for each in members if each.public_key in in_root), (), len(root) > 1)

    def likelihood(member: Certificate) -> tuple[bool, bool, float]:
        return member.public_key in own, member.public_key in in_root, member.not_before.timestamp()

    is_bundle, accepted, dropped = room.total() > 1, list[Certificate](), list[Certificate]()
    for member in sorted(members, key=likelihood, reverse=True):
        (accepted if room[name_of(member)] > 0 else dropped).append(member)
        room[name_of(member)] -= 1
    return ClientCas(tuple(accepted), tuple(dropped), is_bundle)
