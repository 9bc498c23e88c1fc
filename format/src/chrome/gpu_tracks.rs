//! The made-up threads on which GPU work is drawn.

use crate::names::IdMap;
use crate::record::GpuWork;

/// Above any real thread id.
const FIRST_ID: u32 = 1 << 30;
/// The most streams whose tracks are remembered. Past this limit all are forgotten, and streams get new tracks.
const STREAMS: usize = 4096;
/// The most tracks for one stream. Work that overlaps a slice on each of them is drawn as an async slice.
const TRACKS: usize = 16;

/// Assigns GPU work to tracks. Work on one stream can overlap, for example in a CUDA graph, but slices on one track
/// must not, so a stream may need several tracks.
#[derive(Default)]
pub struct GpuTracks {
    /// For each (device, stream), each track's id and the end of its last slice.
    streams: IdMap<(u64, u64), Vec<(u32, u64)>>,
    made: u32,
}

/// Where a piece of work is drawn.
pub struct Track {
    /// The id of the made-up thread.
    pub id: u32,
    /// The track's name, if the track is new and its name must be written.
    pub name: Option<String>,
    /// Whether the work overlaps nothing on the track.
    pub is_free: bool,
}

impl GpuTracks {
    /// Chooses the track for the next piece of work.
    pub fn place(&mut self, device: u64, stream: u64, start: u64, end: u64) -> Track {
        if self.streams.len() >= STREAMS && !self.streams.contains_key(&(device, stream)) {
            self.streams.clear();
        }
        let tracks = self.streams.entry((device, stream)).or_default();
        if let Some((id, until)) = tracks.iter_mut().find(|(_, until)| *until <= start) {
            *until = end;
            return Track { id: *id, name: None, is_free: true };
        } else if tracks.len() == TRACKS {
            return Track { id: tracks[0].0, name: None, is_free: false };
        }
        let id = FIRST_ID + self.made % FIRST_ID;
        self.made = self.made.wrapping_add(1);
        tracks.push((id, end));
        let number = if tracks.len() > 1 { format!(" ({})", tracks.len()) } else { String::new() };
        let name = if device < GpuWork::FIRST_OTHER_DEVICE {
            format!("GPU {device} stream {stream}{number}")
        } else {
            format!("{} queue {stream}{number}", GpuWork::device_name(device))
        };
        Track { id, name: Some(name), is_free: true }
    }
}
