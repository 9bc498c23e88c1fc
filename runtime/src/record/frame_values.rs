//! Values that are attached to a few of the stack's frames. Each applies to the work inside its frame, until the
//! frame closes.

use super::Token;

/// Each value with its frame's token, in the order of the stack.
pub(super) struct FrameValues<T>(Vec<(Token, T)>);

impl<T> Default for FrameValues<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> FrameValues<T> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value of the innermost frame that has one.
    #[inline]
    pub(super) fn current(&self) -> Option<&T> {
        self.0.last().map(|(_, value)| value)
    }

    /// The innermost frame that has a value.
    pub(super) fn current_frame(&self) -> Option<Token> {
        self.0.last().map(|&(frame, _)| frame)
    }

    /// Attaches a value to the frame that has just been opened.
    #[inline]
    pub(super) fn push(&mut self, frame: Token, value: T) {
        self.0.push((frame, value));
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        self.0.pop().map(|(_, value)| value)
    }

    /// Takes the value of a frame that closes, if it has one. Tokens grow up the stack, so the search
    /// passes only the frames that were opened after it.
    #[inline]
    pub(super) fn remove(&mut self, frame: Token) -> Option<T> {
        let index = self.0.iter().rposition(|&(other, _)| other <= frame)?;
        match self.0[index].0 == frame {
            true if index + 1 == self.0.len() => self.pop(),
            true => Some(self.0.remove(index).1),
            false => None,
        }
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}
