//! Fields as arguments.

use std::error::Error;
use std::fmt;

use tracing_core::Event;
use tracing_core::field::{Field, Visit};

use crate::annotate::values::ToValue;
use opscope_format::record::{ArgsWriter, Value};

pub(super) fn write_event(event: &Event<'_>, args: &mut ArgsWriter) {
    if event.metadata().fields().field("level").is_none() {
        args.push("level", Value::Text(event.metadata().level().as_str()));
    }
    event.record(&mut Writer(args));
}

pub(super) struct Writer<'a>(pub(super) &'a mut ArgsWriter);

macro_rules! as_they_are {
    ($($method:ident: $value:ty),*) => {$(
        fn $method(&mut self, field: &Field, value: $value) {
            self.0.push(field.name(), value.value());
        }
    )*};
}

impl Visit for Writer<'_> {
    as_they_are!(
        record_bool: bool, record_f64: f64, record_i64: i64, record_u64: u64, record_str: &str
    );

    fn record_i128(&mut self, field: &Field, value: i128) {
        match value.try_into() {
            Ok(value) => self.record_i64(field, value),
            // As text it keeps every digit, which matters in an id.
            Err(_) => self.record_debug(field, &value),
        }
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        match value.try_into() {
            Ok(value) => self.record_u64(field, value),
            Err(_) => self.record_debug(field, &value),
        }
    }

    fn record_error(&mut self, field: &Field, value: &(dyn Error + 'static)) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.push_text(field.name(), |out| write!(out, "{value:?}"));
    }
}
