"""Zstandard for small records. `decompress` raises ValueError on damaged input."""

from functools import lru_cache
from threading import get_ident

from zstandard import ZstdCompressor, ZstdDecompressor, ZstdError


def compress(data: bytes) -> bytes:
    return _contexts(get_ident())[0].compress(data)


def decompress(blob: bytes) -> bytes:
    try:
        return _contexts(get_ident())[1].decompress(blob)
    except ZstdError as error:
        raise ValueError(f"damaged data: {error}") from None


@lru_cache(maxsize=16)
def _contexts(thread: int) -> tuple[ZstdCompressor, ZstdDecompressor]:
    """Making one takes as long as using it, and two threads cannot share one."""
    return ZstdCompressor(level=1), ZstdDecompressor()
