//! The shapes and the element types of an operator's tensors, as text.

use std::fmt::{self, Write};

use super::abi::{Value, Values};

/// Of a list of tensors, so many are shown.
const MOST_LISTED: usize = 4;

/// As in `[64,128] [128,10]`. A list is in parentheses.
pub(super) struct Shapes<'a>(pub(super) Values<'a>);

/// As in `float32 int64`, in the same order.
pub(super) struct ElementTypes<'a>(pub(super) Values<'a>);

fn has_tensors(value: &Value<'_>) -> bool {
    match value {
        Value::Tensor(..) | Value::OpaqueTensor => true,
        Value::List(list) => matches!(list.get(0), Value::Tensor(..) | Value::OpaqueTensor),
        _ => false,
    }
}

impl Shapes<'_> {
    pub(super) fn has_any(&self) -> bool {
        self.0.iter().any(|value| has_tensors(&value))
    }
}

type WriteTensor = fn(&mut fmt::Formatter<'_>, &[i64], i32) -> fmt::Result;

fn write_tensors(
    f: &mut fmt::Formatter<'_>,
    values: Values<'_>,
    most: usize,
    write: WriteTensor,
) -> fmt::Result {
    for (index, value) in values.iter().filter(has_tensors).enumerate() {
        if index > 0 {
            f.write_char(' ')?;
        }
        match value {
            _ if index == most => return f.write_char('…'),
            Value::Tensor(sizes, element_type) => write(f, sizes, element_type)?,
            Value::List(list) => {
                f.write_char('(')?;
                write_tensors(f, list, MOST_LISTED, write)?;
                f.write_char(')')?;
            }
            _ => f.write_char('?')?,
        }
    }
    Ok(())
}

impl fmt::Display for Shapes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_tensors(f, self.0, usize::MAX, |f, sizes, _| {
            f.write_char('[')?;
            for (index, size) in sizes.iter().enumerate() {
                if index > 0 {
                    f.write_char(',')?;
                }
                size.fmt(f)?;
            }
            f.write_char(']')
        })
    }
}

impl fmt::Display for ElementTypes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_tensors(f, self.0, usize::MAX, |f, _, element_type| {
            // PyTorch stores these numbers in its files, so they never change.
            f.write_str(match element_type {
                0 => "uint8",
                1 => "int8",
                2 => "int16",
                3 => "int32",
                4 => "int64",
                5 => "float16",
                6 => "float32",
                7 => "float64",
                8 => "complex32",
                9 => "complex64",
                10 => "complex128",
                11 => "bool",
                12 => "qint8",
                13 => "quint8",
                14 => "qint32",
                15 => "bfloat16",
                23 => "float8_e5m2",
                24 => "float8_e4m3fn",
                27 => "uint16",
                28 => "uint32",
                29 => "uint64",
                other => return write!(f, "type{other}"),
            })
        })
    }
}
