"""A response's body, unpacked. aiohttp's own unpacking takes half a gzip stream for a whole one."""

import zlib
from collections.abc import AsyncGenerator, Iterator

from aiohttp import ClientPayloadError, ClientResponse

ACCEPTED_ENCODINGS = "gzip, deflate"
_PIECE = 1 << 18


async def unpacked(response: ClientResponse) -> AsyncGenerator[bytes, None]:
    """In pieces of a bounded size. Raises ClientPayloadError unless the body is whole."""
    encoding = response.headers.get("Content-Encoding", "").lower()
    if encoding not in ("gzip", "deflate", "br", "zstd"):
        async for chunk in response.content.iter_any():
            yield chunk
        return
    unpacker = _Unpacker(encoding)
    async for chunk in response.content.iter_any():
        try:
            for piece in unpacker.feed(chunk):
                yield piece
        except zlib.error as error:
            raise ClientPayloadError(f"the {encoding} body is damaged: {error}") from None
    whole = unpacker.ended if response.content.total_bytes else _is_known_empty(response)
    if not whole:
        raise ClientPayloadError(f"the {encoding} body was cut off")


def _is_known_empty(response: ClientResponse) -> bool:
    """As opposed to cut off before its first byte."""
    framed = "Content-Length" in response.headers or "Transfer-Encoding" in response.headers
    return framed or response.method == "HEAD" or response.status in (204, 304)


class _Unpacker:
    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._stream: zlib._Decompress | None = None
        self._in_padding = False

    @property
    def ended(self) -> bool:
        return self._stream is not None and self._stream.eof

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data and not self._in_padding:
            if self._stream is None or self._stream.eof:
                # gzip streams may follow one another. Anything else after one is padding.
                if self.ended and (self._encoding != "gzip" or data[0] != 0x1F):
                    self._in_padding = True
                    return
                self._stream = zlib.decompressobj(self._format(data[0]))
            yield self._stream.decompress(data, _PIECE)
            while not self._stream.eof and (
                piece := self._stream.decompress(self._stream.unconsumed_tail, _PIECE)
            ):
                yield piece
            data = self._stream.unused_data

    def _format(self, first_byte: int) -> int:
        """As zlib's `wbits`."""
        if self._encoding == "gzip":
            return 16 + zlib.MAX_WBITS
        if self._encoding != "deflate":
            raise ClientPayloadError(
                f"the body is packed with {self._encoding}; ask only for {ACCEPTED_ENCODINGS}"
            )
        has_header = first_byte & 0x0F == zlib.DEFLATED  # some servers leave it out
        return zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
