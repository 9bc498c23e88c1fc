//! What the profilers are given to record.

/// How many run-time names are taken in turn.
pub const NAMES: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    /// A plain span, with nothing recording.
    Idle,
    /// A span with a literal name.
    Plain,
    /// The same with FLOPs and three integer arguments.
    Operator,
    /// The same under a run-time name.
    Named,
    /// A span with a literal name round `short_work`.
    Short,
}

impl Load {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text {
            "idle" => Some(Self::Idle),
            "plain" => Some(Self::Plain),
            "operator" => Some(Self::Operator),
            "named" => Some(Self::Named),
            "short" => Some(Self::Short),
            _ => None,
        }
    }
}

/// Names of 35 or 36 bytes that differ in the middle or at the end, as a model's do.
pub(crate) fn names() -> Vec<String> {
    const PARTS: [&str; 5] = [
        "self_attn.q_proj",
        "self_attn.k_proj",
        "self_attn.v_proj",
        "self_attn.o_proj",
        "mlp.gate_up_proj",
    ];
    let name =
        |index| format!("lm.decoder.block.{}.{}", index / PARTS.len(), PARTS[index % PARTS.len()]);
    (0..NAMES).map(name).collect()
}

/// Sizes from 1 to 4,096. They are hashed so that no compressor finds a short cycle in them.
#[inline]
pub(crate) fn shape(call: u64) -> [u64; 3] {
    let bits = call.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    [52, 40, 28].map(|shift| (bits >> shift) % 4096 + 1)
}

/// Lends `m`, `n`, `k` and the FLOPs as decimal text, for profilers whose arguments are strings.
/// It avoids the heap and `std::fmt`, so that they pay as little for the text as they can.
#[inline]
pub fn with_text<T>([m, n, k]: [u64; 3], separator: u8, take: impl FnOnce(&str) -> T) -> T {
    assert!(separator.is_ascii());
    let (mut text, mut end) = ([separator; 4 * 21], 0);
    for number in [m, n, k, 2 * m * n * k] {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number).as_bytes();
        text[end..][..digits.len()].copy_from_slice(digits);
        end += digits.len() + 1;
    }
    // SAFETY: the digits and the separator are ASCII.
    take(unsafe { str::from_utf8_unchecked(&text[..end - 1]) })
}
