//! The shapes and the element types of an operator's tensors, as text.
//!
//! Both are written in one pass and without `fmt`, since a training step has thousands of operators.

use super::abi::{Value, Values};

/// Of a list of tensors, so many are shown.
const MOST_LISTED: usize = 4;

#[derive(Default)]
pub(super) struct Description {
    /// As in `[64,128] [128,10]`. A list is in parentheses. It is empty if there is no tensor.
    pub(super) shapes: String,
    /// As in `float32 int64`, in the same order.
    pub(super) types: String,
}

fn has_tensors(value: &Value<'_>) -> bool {
    match value {
        Value::Tensor(..) | Value::OpaqueTensor => true,
        Value::List(list) => matches!(list.get(0), Value::Tensor(..) | Value::OpaqueTensor),
        _ => false,
    }
}

impl Description {
    pub(super) fn set(&mut self, inputs: Values<'_>) {
        self.shapes.clear();
        self.types.clear();
        self.add_all(inputs, usize::MAX);
    }

    fn add_all(&mut self, values: Values<'_>, most: usize) {
        for (index, value) in values.iter().filter(has_tensors).enumerate() {
            if index > 0 {
                self.add_to_both(' ');
            }
            match value {
                _ if index == most => return self.add_to_both('…'),
                Value::Tensor(sizes, element_type) => {
                    self.add_shape(sizes);
                    self.add_type(element_type);
                }
                Value::List(list) => {
                    self.add_to_both('(');
                    self.add_all(list, MOST_LISTED);
                    self.add_to_both(')');
                }
                _ => self.add_to_both('?'),
            }
        }
    }

    #[inline]
    fn add_to_both(&mut self, character: char) {
        self.shapes.push(character);
        self.types.push(character);
    }

    fn add_shape(&mut self, sizes: &[i64]) {
        self.shapes.push('[');
        for (index, &size) in sizes.iter().enumerate() {
            if index > 0 {
                self.shapes.push(',');
            }
            self.shapes.push_str(itoa::Buffer::new().format(size));
        }
        self.shapes.push(']');
    }

    fn add_type(&mut self, element_type: i32) {
        // PyTorch stores these numbers in its files, so they never change.
        let name = match element_type {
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
            other => &format!("type{other}"),
        };
        self.types.push_str(name);
    }
}
