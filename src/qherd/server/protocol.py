"""uvicorn's fast parser keeps a request's URL and headers however long they grow."""

from msgspec.json import encode
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

LARGEST_HEAD = 64 << 10
_DETAIL = f"the request's URL and headers are larger than the limit of {LARGEST_HEAD >> 10} KB"
_BODY = encode({"status_code": 431, "detail": _DETAIL})
_REFUSAL = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\n"
    b"content-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(_BODY), _BODY)
)
_LINGER = 2.0


class BoundedHead(HttpToolsProtocol):
    _room: int | None = LARGEST_HEAD
    """For the rest of the head; null while a body is read."""

    def data_received(self, data: bytes) -> None:
        while data and self._room != 0 and not self.transport.is_closing():
            piece = data[: self._room]
            data = data[len(piece) :]
            if self._room is not None:
                self._room -= len(piece)
            super().data_received(piece)
            if self._room == 0:
                self.transport.write(_REFUSAL)
                # Closing on a client that is still sending would keep the answer from it.
                self.loop.call_later(_LINGER, self.transport.close)

    def on_headers_complete(self) -> None:
        self._room = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._room = LARGEST_HEAD
        super().on_message_complete()
