//! Numbers of seven bits to a byte, lowest first, and the texts and records built from them.

/// Appends to a buffer.
pub(super) trait AppendEncoded {
    fn number(&mut self, value: u64) -> &mut Self;
    /// Appends the length of `bytes`, and then the bytes.
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self;
    fn text(&mut self, text: &str) -> &mut Self;
    /// A length, and the bytes that `fill` appends.
    fn sized(&mut self, fill: impl FnOnce(&mut Self));
    /// A kind, a length, and the body that `fill` appends.
    fn record(&mut self, kind: u64, fill: impl FnOnce(&mut Self));
}

impl AppendEncoded for Vec<u8> {
    #[inline(always)]
    fn number(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
        self
    }

    #[inline]
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).extend_from_slice(bytes);
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes())
    }

    #[inline]
    fn record(&mut self, kind: u64, fill: impl FnOnce(&mut Self)) {
        self.number(kind).sized(fill);
    }

    #[inline]
    fn sized(&mut self, fill: impl FnOnce(&mut Self)) {
        // The length is known only afterwards. Most fit the one byte that is left for it.
        self.push(0);
        let start = self.len();
        fill(self);
        match self.len() - start {
            length @ ..0x80 => self[start - 1] = length as u8,
            length => _ = self.splice(start - 1..start, Vec::new().number(length as u64).drain(..)),
        }
    }
}

/// Reads from the front of some bytes. Each method gives nothing where they run out.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub(super) &'a [u8]);

impl<'a> Cursor<'a> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub(super) fn number(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let (&byte, rest) = self.0.split_first()?;
            self.0 = rest;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    #[inline(always)]
    pub(super) fn id(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    pub(super) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?.try_into().ok()?;
        let (bytes, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(bytes)
    }

    pub(super) fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}

/// Maps differences near zero, of either sign, to small numbers.
#[inline]
pub(super) fn zigzag(difference: u64) -> u64 {
    (difference << 1) ^ ((difference as i64) >> 63) as u64
}

#[inline]
pub(super) fn unzigzag(number: u64) -> u64 {
    (number >> 1) ^ (number & 1).wrapping_neg()
}
