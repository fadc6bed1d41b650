//! Frames: a tag, a length and a body.

use std::io;

use bytes::{BufMut, BytesMut};
use rowgate_policy::{Code, Refusal};
use tokio::io::{AsyncRead, AsyncReadExt};

pub const PROTOCOL: Code = Code::new("protocol", "08P01");
const MESSAGE_TOO_LARGE: Code = Code::new("message_too_large", "54000");
const INVALID_TEXT: Code = Code::new("invalid_text", "22021");

const HEADER: usize = 5;

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub tag: u8,
    pub body: &'a [u8],
    /// The whole frame, for relaying it undecoded.
    pub bytes: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The tag and the whole size of the frame at the front of `buffer`, once its header is there.
    pub fn header(buffer: &[u8], cap: usize) -> Result<Option<(u8, usize)>, Refusal> {
        let Some(&[tag, a, b, c, d]) = buffer.first_chunk() else { return Ok(None) };
        let length = i32::from_be_bytes([a, b, c, d]);
        match usize::try_from(length).ok().and_then(|length| length.checked_sub(4)) {
            Some(body) if body <= cap => Ok(Some((tag, HEADER + body))),
            Some(body) => Err(Refusal::new(
                MESSAGE_TOO_LARGE,
                format!("a message of {body} bytes is over the limit of {cap}"),
            )),
            None => Err(Refusal::new(PROTOCOL, format!("invalid message length {length}"))),
        }
    }

    /// The frame at the front of `buffer`, once all of it is there. `cap` limits its body.
    pub fn first(buffer: &'a [u8], cap: usize) -> Result<Option<Self>, Refusal> {
        Ok(Self::header(buffer, cap)?.and_then(|(tag, size)| {
            Some(Self { tag, body: buffer.get(HEADER..size)?, bytes: buffer.get(..size)? })
        }))
    }

    /// The whole frames at the front of `buffer`.
    pub fn all(mut buffer: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let frame = Self::first(buffer, usize::MAX).ok()??;
            buffer = buffer.get(frame.bytes.len()..)?;
            Some(frame)
        })
    }
}

/// Reads one frame's tag and body, and not a byte beyond it. A bad length is `InvalidData`, with a
/// [`Refusal`] inside. Not cancel safe.
pub async fn read_frame(stream: &mut (impl AsyncRead + Unpin), cap: usize) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; HEADER];
    stream.read_exact(&mut header).await?;
    let (tag, size) = Frame::header(&header, cap)
        .map_err(|refusal| io::Error::new(io::ErrorKind::InvalidData, refusal))?
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut body = vec![0; size - HEADER];
    stream.read_exact(&mut body).await?;
    Ok((tag, body))
}

/// Appends a frame whose body is what `body` writes.
pub fn put(out: &mut BytesMut, tag: u8, body: impl FnOnce(&mut BytesMut)) {
    out.put_slice(&[tag, 0, 0, 0, 0]);
    let start = out.len() - 4;
    body(out);
    let length = (out.len() - start) as u32;
    if let Some(field) = out.get_mut(start..start + 4) {
        field.copy_from_slice(&length.to_be_bytes());
    }
}

/// Appends a C string. A NUL inside would end it early and shift every later field, so it is left out.
pub fn put_str(out: &mut BytesMut, text: &str) {
    text.split('\0').for_each(|part| out.put_slice(part.as_bytes()));
    out.put_u8(0);
}

/// Appends a parameter's or a column's value; `None` is NULL.
pub fn put_value<'a>(out: &mut BytesMut, value: impl Into<Option<&'a [u8]>>) {
    let value = value.into();
    out.put_i32(value.map_or(-1, |value| value.len() as i32));
    out.put_slice(value.unwrap_or_default());
}

/// A cursor over a message's body.
#[derive(Clone, Copy)]
pub struct Body<'a>(pub &'a [u8]);

impl<'a> Body<'a> {
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], Refusal> {
        self.0.split_off(..count).ok_or_else(cut_short)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Refusal> {
        self.bytes(N)?.try_into().map_err(|_| cut_short())
    }

    pub fn u8(&mut self) -> Result<u8, Refusal> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Refusal> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, Refusal> {
        self.array().map(i32::from_be_bytes)
    }

    /// A C string's bytes, in whatever encoding.
    pub fn raw_str(&mut self) -> Result<&'a [u8], Refusal> {
        let text = self.bytes(memchr::memchr(0, self.0).ok_or_else(cut_short)?)?;
        self.u8().map(|_| text)
    }

    pub fn str(&mut self) -> Result<&'a str, Refusal> {
        Self::text(self.raw_str()?)
    }

    /// Checks bytes as Postgres checks text.
    pub fn text(bytes: &[u8]) -> Result<&str, Refusal> {
        str::from_utf8(bytes)
            .ok()
            .filter(|text| !text.contains('\0'))
            .ok_or_else(|| Refusal::new(INVALID_TEXT, "invalid byte sequence for encoding \"UTF8\""))
    }

    /// A parameter's or a column's value; `None` is NULL.
    pub fn value(&mut self) -> Result<Option<&'a [u8]>, Refusal> {
        match self.i32()? {
            -1 => Ok(None),
            length => self.bytes(usize::try_from(length).map_err(|_| cut_short())?).map(Some),
        }
    }

    pub fn finish(self) -> Result<(), Refusal> {
        if self.0.is_empty() { Ok(()) } else { Err(Refusal::new(PROTOCOL, "a message has trailing bytes")) }
    }
}

fn cut_short() -> Refusal {
    Refusal::new(PROTOCOL, "a message ends before its last field")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_judged_before_its_body_arrives() {
        let code = |length: u32| {
            let header = [&[b'Q'][..], &length.to_be_bytes()].concat();
            Frame::first(&header, 100).map(|frame| frame.is_some()).map_err(|refusal| refusal.code.name)
        };
        assert_eq!(code(4), Ok(true));
        assert_eq!(code(104), Ok(false));
        assert_eq!(code(105), Err("message_too_large"));
        assert_eq!(code(0x7fff_ffff), Err("message_too_large"));
        assert_eq!(code(3), Err("protocol"));
        assert_eq!(code(0xffff_ffff), Err("protocol"));
    }

    #[test]
    fn a_nul_in_text_cannot_start_another_field() {
        let mut out = BytesMut::new();
        put(&mut out, b'S', |out| put_str(out, "a\0b"));
        assert_eq!(&out[..], b"S\0\0\0\x07ab\0");
    }
}
