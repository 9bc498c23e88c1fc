//! The floating-point operations of products, convolutions and attention. A multiply and an add count as two.
//!
//! A causal mask is not taken off, as in PyTorch's own `FlopCounterMode`.

use super::abi::{Value, Values};

pub(super) struct Formula {
    pub(super) operator: &'static str,
    /// Gives nothing if the inputs are not what it expects.
    pub(super) flops: fn(Values<'_>) -> Option<u128>,
    pub(super) is_product: bool,
}

const fn product(operator: &'static str, flops: fn(Values<'_>) -> Option<u128>) -> Formula {
    Formula { operator, flops, is_product: true }
}

const fn fused(operator: &'static str, flops: fn(Values<'_>) -> Option<u128>) -> Formula {
    Formula { operator, flops, is_product: false }
}

static FORMULAS: &[Formula] = &[
    product("aten::mm", matrices::<0>),
    product("aten::bmm", matrices::<0>),
    product("aten::_scaled_mm", matrices::<0>),
    product("aten::addmm", matrices::<1>),
    product("aten::_addmm_activation", matrices::<1>),
    product("aten::baddbmm", matrices::<1>),
    fused("aten::convolution", convolution),
    fused("aten::_convolution", convolution),
    fused("aten::convolution_backward", convolution_backward),
    fused("aten::_scaled_dot_product_flash_attention", attention),
    fused("aten::_scaled_dot_product_flash_attention_for_cpu", attention),
    fused("aten::_scaled_dot_product_efficient_attention", attention),
    fused("aten::_scaled_dot_product_cudnn_attention", attention),
    fused("aten::_scaled_dot_product_flash_attention_backward", attention_backward),
    fused("aten::_scaled_dot_product_flash_attention_for_cpu_backward", attention_backward),
    fused("aten::_scaled_dot_product_efficient_attention_backward", attention_backward),
    fused("aten::_scaled_dot_product_cudnn_attention_backward", attention_backward),
];

impl Formula {
    pub(super) fn of(operator: &str) -> Option<&'static Self> {
        FORMULAS.iter().find(|formula| formula.operator == operator)
    }
}

fn sizes<'a>(inputs: Values<'a>, index: usize) -> Option<&'a [i64]> {
    if let Value::Tensor(sizes, _) = inputs.get(index) { Some(sizes) } else { None }
}

/// The item for one dimension. A list of one item stands for all.
fn item<'a>(inputs: Values<'a>, index: usize, dimension: usize) -> Value<'a> {
    let Value::List(list) = inputs.get(index) else { return Value::Other };
    list.iter().take(dimension + 1).last().unwrap_or(Value::Other)
}

fn is_true(value: Value<'_>) -> bool {
    matches!(value, Value::Bool(true))
}

/// Twice the product of these counts.
fn multiply_adds<'a>(counts: impl IntoIterator<Item = &'a i64>) -> Option<u128> {
    counts.into_iter().try_fold(2_u128, |all, &count| all.checked_mul(count.try_into().ok()?))
}

fn matrices<const FIRST: usize>(inputs: Values<'_>) -> Option<u128> {
    let (left, [.., rows, columns]) = (sizes(inputs, FIRST)?, sizes(inputs, FIRST + 1)?) else {
        return None;
    };
    multiply_adds(left.iter().chain([columns])).filter(|_| left.last() == Some(rows))
}

/// Each weight is used once for each item of the batch and each position of the output, or if transposed of the input.
fn convolution(inputs: Values<'_>) -> Option<u128> {
    let ([batch, _, extents @ ..], weight) = (sizes(inputs, 0)?, sizes(inputs, 1)?) else {
        return None;
    };
    let mut positions = smallvec::SmallVec::<[i64; 3]>::from_slice(extents);
    if !is_true(inputs.get(6)) {
        for (dimension, (extent, kernel)) in positions.iter_mut().zip(weight.get(2..)?).enumerate()
        {
            let [Value::Integer(stride), Value::Integer(padding), Value::Integer(dilation)] =
                [3, 4, 5].map(|index| item(inputs, index, dimension))
            else {
                return None;
            };
            let reach = dilation.checked_mul(kernel - 1)?;
            let room = padding.checked_mul(2)?.checked_add(*extent - 1)?.checked_sub(reach)?;
            *extent = room.checked_div(stride)?.checked_add(1)?;
        }
    }
    multiply_adds(weight.iter().chain([batch]).chain(&positions))
}

/// The gradient of the input costs as much as the forward pass, and so does that of the weights.
fn convolution_backward(inputs: Values<'_>) -> Option<u128> {
    let [batch, _, positions @ ..] = sizes(inputs, usize::from(is_true(inputs.get(7))))? else {
        return None;
    };
    let gradients = (0..2).filter(|&wanted| is_true(item(inputs, 10, wanted))).count() as i64;
    multiply_adds(sizes(inputs, 2)?.iter().chain([batch, &gradients]).chain(positions))
}

/// For each pair of a query and a key, so many products are as long as a key, and so many as a value.
fn pairs(inputs: Values<'_>, first: usize, [of_keys, of_values]: [i64; 2]) -> Option<u128> {
    let ([queries @ .., key_width], [.., keys, value_width]) =
        (sizes(inputs, first)?, sizes(inputs, first + 2)?)
    else {
        return None;
    };
    let width = key_width.checked_mul(of_keys)?.checked_add(value_width.checked_mul(of_values)?)?;
    multiply_adds(queries.iter().chain([keys, &width]))
}

fn attention(inputs: Values<'_>) -> Option<u128> {
    pairs(inputs, 0, [1, 1])
}

/// It computes the scores again.
fn attention_backward(inputs: Values<'_>) -> Option<u128> {
    pairs(inputs, 1, [3, 2])
}
