"""A mail server's side of the milter protocol. It shares no code with the milter."""

import re
import socket
import struct

EVERY_OPTION = 0x1FFFFF


def packet(letter, *strings, data=b""):
    data += b"".join(string + b"\0" for string in strings)
    return struct.pack("!I", len(data) + 1) + letter + data


def negotiation(options=EVERY_OPTION, actions=0x1FF, version=6):
    return packet(b"O", data=struct.pack("!III", version, actions, options))


def greeting(address=b"127.0.0.1", name=b"localhost", helo=b"client.example.org"):
    family = b"6" if b":" in address else b"4"
    return packet(b"C", address, data=name + b"\0" + family + b"\x04\x00") + packet(b"H", helo)


def transaction(raw, recipients=(b"<alice@example.test>",), login=b"", leading_space=True):
    """The packets of one message, as Postfix sends them. The last is the end of the message."""
    head, _, body = raw.partition(b"\r\n\r\n")
    packets = [packet(b"D", b"{auth_authen}", login, data=b"M"), packet(b"M", b"<bob@example.org>")]
    packets += [packet(b"R", recipient) for recipient in recipients] + [packet(b"T")]
    for field in re.split(rb"\r\n(?![ \t])", head):
        name, _, value = field.replace(b"\r\n", b"\n").partition(b":")
        value = value if leading_space else value.removeprefix(b" ")
        packets += [packet(b"D", b"i", b"4F2A1", data=b"L"), packet(b"L", name, value)]
    packets.append(packet(b"N"))
    packets += [packet(b"B", data=body[at : at + 65535]) for at in range(0, len(body), 65535)]
    return [*packets, packet(b"D", b"i", b"4F2A1", data=b"E"), packet(b"E")]


def replies(data):
    """(letter, data) of each whole packet."""
    found = []
    while len(data) >= 4 and len(data) >= (end := 4 + int.from_bytes(data[:4])):
        found.append((data[4:5], data[5:end]))
        data = data[end:]
    return found


def edited(raw, edits, space=b""):
    """The message after the milter's edits."""
    head, _, body = raw.partition(b"\r\n\r\n")
    fields = re.split(rb"\r\n(?![ \t])", head)
    for letter, data in edits:
        if letter in b"im":
            index, (name, value, _) = int.from_bytes(data[:4]), data[4:].split(b"\0")
            field = name + b":" + space + value.replace(b"\n", b"\r\n")
            if letter == b"i":
                fields.insert(index, field)
            else:
                at = [n for n, old in enumerate(fields) if old.lower().startswith(name.lower() + b":")][
                    index - 1
                ]
                fields[at : at + 1] = [field] if value else []
    return b"\r\n".join(fields) + b"\r\n\r\n" + body


class MilterClient(socket.socket):
    """A negotiated connection to a port on loopback, or to a unix socket's path."""

    def __init__(self, place):
        super().__init__(socket.AF_INET if isinstance(place, int) else socket.AF_UNIX)
        self.settimeout(30)
        self.connect(("127.0.0.1", place) if isinstance(place, int) else str(place))
        self.sendall(negotiation() + greeting())
        self.answer()

    def answer(self):
        """The replies up to a final one."""
        data = b""
        while not (found := replies(data)) or found[-1][0] not in b"Ocy":
            if not (more := self.recv(65536)):
                raise ConnectionError("the milter hung up")
            data += more
        return found

    def filter(self, raw, **options):
        self.sendall(b"".join(transaction(raw, **options)))
        return edited(raw, self.answer())
