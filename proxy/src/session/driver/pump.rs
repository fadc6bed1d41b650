//! Moves bytes between a stream and the machine's buffers, without ever waiting.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const READ_BYTES: usize = 64 << 10;

/// Hands what one read gives to `receive`. The buffer is on the stack, so an idle client has none.
/// The end of the stream is an error.
pub fn read(
    stream: &mut (impl AsyncRead + Unpin),
    context: &mut Context,
    receive: impl FnOnce(&[u8]),
) -> Poll<io::Result<()>> {
    let mut storage = [MaybeUninit::uninit(); READ_BYTES];
    let mut buffer = ReadBuf::uninit(&mut storage);
    ready!(Pin::new(stream).poll_read(context, &mut buffer))?;
    if buffer.filled().is_empty() {
        return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
    }
    receive(buffer.filled());
    Poll::Ready(Ok(()))
}

/// Ready once all of `bytes` has left, also from any buffer of the stream's own.
pub fn write(
    stream: &mut (impl AsyncWrite + Unpin),
    context: &mut Context,
    bytes: &mut BytesMut,
) -> Poll<io::Result<()>> {
    while !bytes.is_empty() {
        match ready!(Pin::new(&mut *stream).poll_write(context, bytes))? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            written if written == bytes.len() => *bytes = BytesMut::new(),
            written => bytes.advance(written),
        }
    }
    Pin::new(stream).poll_flush(context)
}
