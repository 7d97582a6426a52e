"""Files packed with gzip, zstd, bzip2 or xz, as Dovecot keeps a Maildir and as people keep old mboxes.

The first bytes tell the format, since Dovecot's file names do not. A file that is damaged, or that
unpacks to more than the limit, raises `NbmilterError`; little more than the limit is ever held.
"""

import re
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from io import BytesIO
from mmap import mmap

from milter.errors import NbmilterError

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<zstd>\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18)"
    rb"|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\x00)"
)
_MODULES = {"gzip": "gzip", "bzip2": "bz2", "xz": "lzma"}
_PIECE = 1 << 20
# Four bytes of zstd can stand for 128 KB (RFC 8878, section 3.1.1.2), so this much gives at most 8 MB.
_ZSTD_STEP = 256


def unpacked(data: bytes | mmap, max_bytes: int) -> bytes | mmap:
    """The data itself, if it is not compressed."""
    magic = _MAGIC.match(data)
    if not magic:
        return data

    from lzma import LZMAError
    from zlib import error as ZlibError

    from zstandard import ZstdError

    method = str(magic.lastgroup)
    whole = BytesIO()
    try:
        for piece in _zstd_pieces(data) if method == "zstd" else _pieces(data, _MODULES[method]):
            if whole.tell() + len(piece) > max_bytes:
                raise NbmilterError(
                    f"unpacks to more than the limit of {max_bytes:,} bytes; unpack a large mbox first"
                )
            whole.write(piece)
    except (OSError, EOFError, LZMAError, ZlibError, ZstdError) as error:
        raise NbmilterError(f"damaged {method} file: {error}") from None
    return whole.getvalue()


def _pieces(data: bytes | mmap, module: str) -> Iterator[bytes]:
    with import_module(module).open(data if isinstance(data, mmap) else BytesIO(data)) as file:
        yield from iter(partial(file.read, _PIECE), b"")


def _zstd_pieces(data: bytes | mmap) -> Iterator[bytes]:
    """Not the library's stream reader, which takes a file that was cut short for a whole one."""
    from zstandard import ZstdDecompressor

    decompressor, at = ZstdDecompressor(), 0
    while at < len(data):
        frame = decompressor.decompressobj()
        while not frame.eof:
            step = data[at : at + _ZSTD_STEP]
            if not step:
                raise EOFError("it ends too soon")
            yield frame.decompress(step)
            at += len(step) - len(frame.unused_data)
