"""A small DNS server that records the names asked, and answers as the test tells it."""

import collections
import ipaddress
import struct
import threading

A, AAAA = 1, 28
NO_SUCH_NAME = 3


def _question(query):
    """The name in lower case, the record type, and where the question ends."""
    labels, at = [], 12
    while size := query[at]:
        labels.append(query[at + 1 : at + 1 + size].decode(errors="replace").lower())
        at += 1 + size
    return ".".join(labels), struct.unpack_from("!H", query, at + 1)[0], at + 5


class NameServer:
    """`asked` lists the name of every query. A name that has not been `set` does not exist."""

    def __init__(self, udp_socket):
        self.socket, self.asked = udp_socket, []
        self._answers, self._held = {}, {}
        self._look_ups = collections.Counter()
        self._lock = threading.Lock()

    def set(self, name, *answers):
        """Each answer is an address or a list of them, for one look-up. The last one stays."""
        self._answers[name] = [[each] if isinstance(each, str) else each for each in answers]
        del self._look_ups[name, A], self._look_ups[name, AAAA]

    def hold(self, name):
        """Queries for the name wait until `release`."""
        self._held[name] = []

    def release(self, name):
        with self._lock:
            for query, peer in self._held.pop(name):
                self.socket.sendto(self._answer(query), peer)

    def serve_one(self):
        query, peer = self.socket.recvfrom(512)
        name = _question(query)[0]
        with self._lock:
            self.asked.append(name)
            if name in self._held:
                self._held[name].append((query, peer))
            else:
                self.socket.sendto(self._answer(query), peer)

    def _answer(self, query):
        name, kind, end = _question(query)
        answers = self._answers.get(name)
        records = []
        if answers:
            turn = min(self._look_ups[name, kind], len(answers) - 1)
            self._look_ups[name, kind] += 1
            for address in map(ipaddress.ip_address, answers[turn]):
                if kind == (A if address.version == 4 else AAAA):
                    data = address.packed
                    records.append(struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(data)) + data)
        flags = 0x8180 | (0 if answers else NO_SUCH_NAME)
        return (
            query[:2] + struct.pack("!5H", flags, 1, len(records), 0, 0) + query[12:end] + b"".join(records)
        )
