//! Columns of numbers, packed in groups that each use as few bits as their range needs.
//!
//! Varints would waste much of a byte on each of a span's three numbers, and LZ4 cannot win that
//! back from times that never repeat.

use super::varint::{AppendEncoded, Cursor};

/// Numbers in a group. An outlier widens only its own group, and a group fills whole bytes.
const GROUP: usize = 32;

/// Appends a column. Each group is its least number, a width in bits, and each number's excess over
/// the least in that many bits, lowest bit first. The last group is filled up with zero bits.
#[inline(always)]
pub(super) fn pack<R>(rows: &[R], number: impl Fn(&R) -> u64, out: &mut Vec<u8>) {
    pack_every(rows, 1, number, out);
}

/// As [`pack`], for the first of `rows` and every one that is a multiple of `step` after it.
#[inline(always)]
pub(super) fn pack_every<R>(
    rows: &[R],
    step: usize,
    number: impl Fn(&R) -> u64,
    out: &mut Vec<u8>,
) {
    let mut group = [0; GROUP];
    for rows in rows.chunks(GROUP * step) {
        let (count, mut least) = (rows.len().div_ceil(step).min(GROUP), u64::MAX);
        for index in 0..count {
            group[index] = number(&rows[index * step]);
            least = least.min(group[index]);
        }
        group[count..].fill(least);
        pack_group(&mut group, least, out);
    }
}

#[inline(never)]
fn pack_group(excess: &mut [u64; GROUP], least: u64, out: &mut Vec<u8>) {
    excess.iter_mut().for_each(|number| *number -= least);
    let width = u64::BITS - excess.iter().fold(0, |all, number| all | number).leading_zeros();
    out.number(least).number(width.into());
    // Narrow numbers are first joined into words, which takes less work for each than `append` does.
    match width {
        0 => {}
        1..=8 => append(&join::<8, 4>(excess, width), 8 * width, out),
        9..=16 => append(&join::<4, 8>(excess, width), 4 * width, out),
        17..=32 => append(&join::<2, 16>(excess, width), 2 * width, out),
        _ => append(excess, width, out),
    }
}

/// Makes `WORDS` words of `EACH` numbers.
#[inline(always)]
fn join<const EACH: usize, const WORDS: usize>(numbers: &[u64; GROUP], width: u32) -> [u64; WORDS] {
    let parts = numbers.as_chunks::<EACH>().0;
    let mut words = [0; WORDS];
    for (word, part) in words.iter_mut().zip(parts) {
        *word = part.iter().rfold(0, |word, number| word << width | number);
    }
    words
}

/// Appends numbers of `width` bits, which together fill whole bytes.
#[inline(always)]
fn append(numbers: &[u64], width: u32, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + 8 * (numbers.len() + 1), 0);
    let words = out[start..].as_chunks_mut().0;
    let (mut word, mut bits) = (0, 0);
    for number in numbers {
        // A word is stored whether or not it is full, since a branch on that is often mispredicted.
        let filled = bits % u64::BITS;
        word |= number << filled;
        words[(bits / u64::BITS) as usize] = word.to_le_bytes();
        let rest = number >> 1 >> (u64::BITS - 1 - filled);
        word = std::hint::select_unpredictable(filled + width >= u64::BITS, rest, word);
        bits += width;
    }
    words[(bits / u64::BITS) as usize] = word.to_le_bytes();
    out.truncate(start + bits as usize / 8);
}

/// Reads a column, one number at a time.
pub(super) struct Unpacker<'a> {
    /// What follows the groups that have been unpacked.
    pub(super) rest: Cursor<'a>,
    group: [u64; GROUP],
    /// How many numbers of `group` have been returned.
    given: usize,
}

impl<'a> Unpacker<'a> {
    pub(super) fn new(rest: Cursor<'a>) -> Self {
        Self { rest, group: [0; GROUP], given: GROUP }
    }

    #[inline(always)]
    pub(super) fn has_run_out(&self) -> bool {
        self.given == GROUP && self.rest.is_empty()
    }

    /// Gives nothing where the column is malformed, or has run out.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Option<u64> {
        if self.given == GROUP {
            self.unpack_group()?;
        }
        self.given += 1;
        self.group.get(self.given - 1).copied()
    }

    fn unpack_group(&mut self) -> Option<()> {
        let (least, width) = (self.rest.number()?, self.rest.id().filter(|&it| it <= u64::BITS)?);
        let packed;
        (packed, self.rest.0) = self.rest.0.split_at_checked(GROUP * width as usize / 8)?;
        // Padded, so that 16 bytes can be read wherever a number begins.
        let mut bytes = [0; GROUP * 8 + 16];
        bytes[..packed.len()].copy_from_slice(packed);
        let mask = u64::MAX.unbounded_shr(u64::BITS - width);
        for (index, number) in self.group.iter_mut().enumerate() {
            let bit = index * width as usize;
            let bits = u128::from_le_bytes(*bytes[bit / 8..].first_chunk()?) >> (bit % 8);
            *number = least.wrapping_add(bits as u64 & mask);
        }
        self.given = 0;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_width_come_back() {
        for (width, count) in (0..=64).flat_map(|width| [1, 31, 32, 33, 70].map(|it| (width, it))) {
            let scatter =
                |index: u64| index.wrapping_mul(0x9e37_79b9_7f4a_7c15).unbounded_shr(64 - width);
            let numbers = Vec::from_iter((0..count).map(|index| scatter(index).saturating_add(9)));
            let mut bytes = Vec::new();
            pack(&numbers, |&number| number, &mut bytes);
            let mut column = Unpacker::new(Cursor(&bytes));
            assert!(
                numbers.iter().all(|&number| column.next() == Some(number)),
                "{width}, {count}"
            );
            assert!(column.rest.is_empty());
        }
    }
}
