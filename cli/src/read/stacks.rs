//! Sampled stacks, each stored once.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use opscope_format::record::samples::{Frame, MOST_TEXT_BYTES, Samples};

/// Texts and frames, numbered from 1 as in a record of samples. A stack is the number of its innermost frame.
#[derive(Default)]
pub struct StackSet {
    texts: IndexSet<String, RandomState>,
    frames: IndexSet<Frame, RandomState>,
}

impl StackSet {
    pub fn add_text(&mut self, text: &str) -> u32 {
        let text = &text[..text.floor_char_boundary(MOST_TEXT_BYTES)];
        match self.texts.get_index_of(text) {
            _ if text.is_empty() => 0,
            Some(index) => index as u32 + 1,
            None => self.texts.insert_full(text.to_owned()).0 as u32 + 1,
        }
    }

    pub fn add_frame(&mut self, frame: Frame) -> u32 {
        self.frames.insert_full(frame).0 as u32 + 1
    }

    /// Adds a record's symbols. Returns the numbers that its texts and its frames have here, by their numbers there.
    pub fn add_all(&mut self, record: &Samples) -> (Vec<u32>, Vec<u32>) {
        let mut texts = vec![0];
        texts.extend(record.texts.iter().map(|text| self.add_text(text)));
        let mut frames = vec![0];
        for frame in &record.frames {
            frames.push(self.add_frame(Frame {
                caller: frames[frame.caller as usize],
                function: texts[frame.function as usize],
                binary: texts[frame.binary as usize],
                file: texts[frame.file as usize],
                ..*frame
            }));
        }
        (texts, frames)
    }

    pub fn text(&self, number: u32) -> &str {
        number.checked_sub(1).map_or("", |index| &self.texts[index as usize])
    }

    pub fn text_count(&self) -> usize {
        self.texts.len()
    }

    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn frame_count(&self) -> usize {
        self.frames.len()
    }

    /// A stack's frames, from the innermost.
    pub fn frames(&self, stack: u32) -> impl Iterator<Item = &Frame> + Clone {
        let frame = |number: u32| self.frames.get_index(number.checked_sub(1)? as usize);
        std::iter::successors(frame(stack), move |inner| frame(inner.caller))
    }

    /// Moves the symbols into a record.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn fill(self, record: &mut Samples) {
        record.texts = self.texts.into_iter().collect();
        record.frames = self.frames.into_iter().collect();
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// What stands for the name of any function in a binary that has no symbol for it.
pub fn unnamed_function(binary: &str) -> String {
    match binary {
        "" | "//anon" => "[generated code]".to_owned(),
        _ if binary.starts_with('[') => binary.to_owned(),
        _ => format!("[{}]", file_name(binary)),
    }
}
