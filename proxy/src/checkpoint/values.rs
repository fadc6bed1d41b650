//! A statement's values as an operator reads them. Most drivers send them in binary.

use postgres_protocol::types;
use time::format_description::well_known::Rfc3339;
use time::{Duration, OffsetDateTime};
use tokio_postgres::fallible_iterator::FallibleIterator;
use tokio_postgres::types::{Kind, Type};

use crate::audit::AuditId;

/// Postgres counts time from the year 2000.
const POSTGRES_EPOCH: i64 = 946_684_800;

pub struct Parameter<'a> {
    /// 0 if it is not known.
    pub type_oid: u32,
    pub binary: bool,
    pub value: Option<&'a [u8]>,
}

impl Parameter<'_> {
    /// The value as text. What cannot be decoded is shown in hex, never guessed at.
    pub(super) fn display(&self) -> Option<String> {
        let bytes = self.value?;
        let decoded = if self.binary {
            Type::from_oid(self.type_oid).and_then(|it| binary(&it, bytes))
        } else {
            text(bytes)
        };
        Some(decoded.unwrap_or_else(|| match text(bytes).filter(|text| !text.contains(char::is_control)) {
            Some(text) => format!("\\x{} (as text: {text})", hex::encode(bytes)),
            None => format!("\\x{}", hex::encode(bytes)),
        }))
    }
}

fn text(bytes: &[u8]) -> Option<String> {
    std::str::from_utf8(bytes).ok().map(Into::into)
}

fn binary(of: &Type, bytes: &[u8]) -> Option<String> {
    let after_epoch = |span| {
        let time = OffsetDateTime::from_unix_timestamp(POSTGRES_EPOCH).ok()?.checked_add(span)?;
        time.format(&Rfc3339).ok()
    };
    let timestamp = || after_epoch(Duration::microseconds(types::timestamp_from_sql(bytes).ok()?));
    Some(match *of {
        Type::BOOL => types::bool_from_sql(bytes).ok()?.to_string(),
        Type::INT2 => types::int2_from_sql(bytes).ok()?.to_string(),
        Type::INT4 => types::int4_from_sql(bytes).ok()?.to_string(),
        Type::INT8 => types::int8_from_sql(bytes).ok()?.to_string(),
        Type::FLOAT4 => types::float4_from_sql(bytes).ok()?.to_string(),
        Type::FLOAT8 => types::float8_from_sql(bytes).ok()?.to_string(),
        Type::NUMERIC => numeric(bytes)?,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::JSON | Type::UNKNOWN => text(bytes)?,
        Type::JSONB => text(bytes.strip_prefix(&[1])?)?,
        Type::UUID => AuditId::parse(&hex::encode(bytes))?.to_string(),
        Type::DATE => {
            after_epoch(Duration::days(types::date_from_sql(bytes).ok()?.into()))?.split_once('T')?.0.into()
        }
        Type::TIMESTAMP => timestamp()?.trim_end_matches('Z').into(),
        Type::TIMESTAMPTZ => timestamp()?,
        _ => {
            let Kind::Array(element) = of.kind() else { return None };
            let array = types::array_from_sql(bytes)
                .ok()
                .filter(|array| array.dimensions().count().is_ok_and(|n| n <= 1))?;
            let values: Vec<Option<&[u8]>> = array.values().collect().ok()?;
            let show = |value| Parameter { type_oid: element.oid(), binary: true, value }.display();
            serde_json::to_string(&values.into_iter().map(show).collect::<Vec<_>>()).ok()?
        }
    })
}

/// The header gives the first digit's weight, the sign and the scale. Digits are in base 10,000.
fn numeric(bytes: &[u8]) -> Option<String> {
    let words: Vec<i16> = bytes.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word)).collect();
    let (&[count, weight, sign @ (0 | 0x4000), scale @ 0..=1000], digits) = words.split_first_chunk()? else {
        return None;
    };
    if usize::try_from(count) != Ok(digits.len()) || !(-250..=250).contains(&weight) {
        return None;
    }
    let digit =
        |power: i16| usize::try_from(weight - power).ok().and_then(|index| digits.get(index)).unwrap_or(&0);
    let whole: String = (0..=weight).rev().map(|power| format!("{:04}", digit(power))).collect();
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    let fraction: String = (1..=(scale + 3) / 4).map(|power| format!("{:04}", digit(-power))).collect();
    let fraction = fraction.get(..scale.unsigned_abs().into())?;
    Some(format!(
        "{}{whole}{}{fraction}",
        if sign == 0 { "" } else { "-" },
        if scale == 0 { "" } else { "." }
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary_values_read_as_what_they_are() {
        let cases = [
            (Type::INT4, "fffffffe", "-2"),
            (Type::NUMERIC, "0003000140000002000109291a2c", "-12345.67"),
            (Type::NUMERIC, "0001fffe000000050bb8", "0.00003"),
            (Type::NUMERIC, "00010001000000000064", "1000000"),
            (Type::DATE, "0000001f", "2000-02-01"),
            (Type::TIMESTAMPTZ, "00000000000f4240", "2000-01-01T00:00:01Z"),
            (Type::TIMESTAMP, "7fffffffffffffff", "\\x7fffffffffffffff"),
            (Type::JSONB, "017b7d", "{}"),
            (
                Type::INT2_ARRAY,
                "0000000100000001000000150000000200000001000000020007ffffffff",
                r#"["7",null]"#,
            ),
            (Type::BYTEA, "6869", "\\x6869 (as text: hi)"),
        ];
        for (of, bytes, shown) in cases {
            let bytes = hex::decode(bytes).unwrap();
            let parameter = Parameter { type_oid: of.oid(), binary: true, value: Some(&bytes) };
            assert_eq!(parameter.display().unwrap(), shown);
        }
    }
}
