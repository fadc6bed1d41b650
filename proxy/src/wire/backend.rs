//! The messages that the proxy writes to a client.

use bytes::{BufMut, BytesMut};
use rowgate_policy::catalog::Oid;

use super::frontend::Formats;
use super::{Body, put, put_str, put_value};

pub const PARSE_COMPLETE: &[u8] = b"1\0\0\0\x04";
pub const BIND_COMPLETE: &[u8] = b"2\0\0\0\x04";
pub const CLOSE_COMPLETE: &[u8] = b"3\0\0\0\x04";
pub const NO_DATA: &[u8] = b"n\0\0\0\x04";
pub const EMPTY_QUERY: &[u8] = b"I\0\0\0\x04";
pub const PORTAL_SUSPENDED: &[u8] = b"s\0\0\0\x04";
pub const AUTHENTICATION_OK: &[u8] = b"R\0\0\0\x08\0\0\0\0";
pub const CLEARTEXT_PASSWORD: &[u8] = b"R\0\0\0\x08\0\0\0\x03";

pub const BOOL: Oid = 16;
pub const TEXT: Oid = 25;
pub const VOID: Oid = 2278;

pub fn parameter_status(out: &mut BytesMut, name: &str, value: &str) {
    put(out, b'S', |out| {
        put_str(out, name);
        put_str(out, value);
    });
}

pub fn key_data(out: &mut BytesMut, key: &[u8]) {
    put(out, b'K', |out| out.put_slice(key));
}

pub fn ready(out: &mut BytesMut, status: u8) {
    out.put_slice(&[b'Z', 0, 0, 0, 5, status]);
}

pub fn complete(out: &mut BytesMut, tag: &str) {
    put(out, b'C', |out| put_str(out, tag));
}

pub fn parameter_description(out: &mut BytesMut, types: &[Oid]) {
    put(out, b't', |out| {
        out.put_u16(types.len() as u16);
        types.iter().for_each(|&oid| out.put_u32(oid));
    });
}

/// Describes columns of type text or void, each with its name and type.
pub fn row_description(out: &mut BytesMut, columns: &[(&str, Oid)], formats: Formats) {
    put(out, b'T', |out| {
        out.put_u16(columns.len() as u16);
        for (index, &(name, oid)) in columns.iter().enumerate() {
            put_str(out, name);
            out.put_slice(&[0; 6]);
            out.put_u32(oid);
            out.put_i16(if oid == VOID { 4 } else { -1 });
            out.put_i32(-1);
            out.put_u16(formats.of(index));
        }
    });
}

pub fn data_row(out: &mut BytesMut, values: &[Option<String>]) {
    put(out, b'D', |out| {
        out.put_u16(values.len() as u16);
        values.iter().for_each(|value| put_value(out, value.as_deref().map(str::as_bytes)));
    });
}

/// One column of a RowDescription.
pub struct Field<'a> {
    pub name: &'a [u8],
    table: &'a [u8],
    /// The type's OID, size and modifier.
    pub kind: &'a [u8],
}

pub fn fields(row_description: &[u8]) -> impl Iterator<Item = Field<'_>> {
    let mut body = Body(row_description.get(2..).unwrap_or_default());
    std::iter::from_fn(move || {
        let field =
            Field { name: body.raw_str().ok()?, table: body.bytes(6).ok()?, kind: body.bytes(10).ok()? };
        body.u16().ok().map(|_| field)
    })
}

/// Appends a RowDescription with other format codes.
pub fn reformatted(out: &mut BytesMut, row_description: &[u8], formats: Formats) {
    put(out, b'T', |out| {
        out.put_u16(fields(row_description).count() as u16);
        for (index, field) in fields(row_description).enumerate() {
            [field.name, &[0], field.table, field.kind].iter().for_each(|part| out.put_slice(part));
            out.put_u16(formats.of(index));
        }
    });
}
