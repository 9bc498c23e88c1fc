//! A call's arguments, as JSON and as text.

use anyhow::Result;
use serde_json::{Map, Value};

use crate::read::json::Json;
use crate::read::tools::is_bookkeeping;
use crate::read::{ArgumentReader, for_each_argument};

pub fn arguments(
    saved: &mut ArgumentReader,
    event: u32,
    is_own: bool,
) -> Result<Map<String, Value>> {
    let (mut json, mut args) = (Vec::new(), Map::new());
    if let Some(arguments) = saved.get(event)? {
        arguments.write_json(&mut json)?;
    }
    for_each_argument(Some(Json(str::from_utf8(&json)?)), is_own, |key, Json(value)| {
        args.insert(key.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into()));
    });
    Ok(args)
}

/// Arguments as `m=2, n=3`.
pub fn spelled(args: &Map<String, Value>) -> String {
    let pair = |(key, value): (&String, &Value)| match value {
        Value::String(text) => format!("{key}={text}"),
        other => format!("{key}={other}"),
    };
    Vec::from_iter(args.iter().filter(|(key, _)| !is_bookkeeping(key)).map(pair)).join(", ")
}
