//! Spans' arguments, as Perfetto's debug annotations.

use anyhow::Result;
use opscope_format::record::Value;
use prost::Message;

use super::messages::DebugAnnotation;
use super::packets::{Interned, PacketWriter};
use crate::read::Arguments;
use crate::read::json::{Json, for_each_element, for_each_member, text};

/// A value that is nested deeper is kept as its JSON text. Protobuf readers limit their recursion.
const DEPTH: usize = 32;

pub fn annotations(
    arguments: Arguments<'_>,
    out: &mut PacketWriter<'_>,
) -> Result<Vec<DebugAnnotation>> {
    let args = match arguments {
        Arguments::Json(object) => return members(Json(object), 0, out),
        Arguments::Packed(args) => args,
    };
    let annotation = |(key, value)| {
        let mut annotation = DebugAnnotation {
            name_iid: Some(out.intern(Interned::Key, key)?),
            ..DebugAnnotation::default()
        };
        match value {
            Value::Bool(value) => annotation.bool_value = Some(value),
            Value::Signed(value) => annotation.int_value = Some(value),
            Value::Unsigned(value) if value > i64::MAX as u64 => {
                annotation.uint_value = Some(value)
            }
            Value::Unsigned(value) => annotation.int_value = Some(value as i64),
            Value::Float(value) if value.is_finite() => annotation.double_value = Some(value),
            other => annotation.string_value = Some(other.to_string()),
        }
        Ok(annotation)
    };
    args.into_iter().map(annotation).collect()
}

fn members(
    object: Json<'_>,
    depth: usize,
    out: &mut PacketWriter<'_>,
) -> Result<Vec<DebugAnnotation>> {
    let mut members = Vec::new();
    for_each_member(Some(object), |key, value| {
        let name_iid = out.intern(Interned::Key, key);
        members.push(name_iid.and_then(|iid| {
            Ok(DebugAnnotation { name_iid: Some(iid), ..annotation(value, depth, out)? })
        }));
    });
    members.into_iter().collect()
}

fn annotation(
    value: Json<'_>,
    depth: usize,
    out: &mut PacketWriter<'_>,
) -> Result<DebugAnnotation> {
    let mut made = DebugAnnotation::default();
    let json = value.0;
    match json.as_bytes() {
        [b'{', ..] if depth < DEPTH => made.dict_entries = members(value, depth + 1, out)?,
        [b'[', ..] if depth < DEPTH => {
            let mut elements = Vec::new();
            for_each_element(value, |element| elements.push(annotation(element, depth + 1, out)));
            made.array_values = elements.into_iter().collect::<Result<_>>()?;
        }
        b"true" | b"false" => made.bool_value = Some(json == "true"),
        [b'"', ..] => made.string_value = Some(text(Some(value)).into()),
        [b'-', b'0'..=b'9', ..] | [b'0'..=b'9', ..] => match (json.parse(), json.parse()) {
            (Ok(signed), _) => made.int_value = Some(signed),
            (_, Ok(unsigned)) => made.uint_value = Some(unsigned),
            _ => made.double_value = Some(json.parse()?),
        },
        _ => {}
    }
    // An annotation has no way to be null or empty.
    if made.encoded_len() == 0 {
        made.string_value = Some(json.to_owned());
    }
    Ok(made)
}
