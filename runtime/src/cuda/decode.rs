//! CUPTI's activity records. From 11.8 to 13.5 the fields read here have not moved.

pub(super) const MEMCPY: u32 = 1;
pub(super) const MEMSET: u32 = 2;
/// The non-concurrent kind of kernel record would make kernels run one at a time.
pub(super) const CONCURRENT_KERNEL: u32 = 10;
pub(super) const PEER_MEMCPY: u32 = 22;
pub(super) const KINDS: [u32; 4] = [CONCURRENT_KERNEL, MEMCPY, MEMSET, PEER_MEMCPY];

/// `START` and `END` are at the same offsets in all four kinds of record.
pub(super) const START: usize = 16;
pub(super) const END: usize = 24;

pub(super) mod kernel {
    pub(in crate::cuda) const DEVICE: usize = 40;
    pub(in crate::cuda) const STREAM: usize = 48;
    pub(in crate::cuda) const GRID: usize = 52;
    pub(in crate::cuda) const BLOCK: usize = 64;
    pub(in crate::cuda) const CORRELATION: usize = 92;
    pub(in crate::cuda) const NAME: usize = 104;
}

/// Copies and memsets.
pub(super) mod transfer {
    pub(in crate::cuda) const DIRECTION: usize = 4;
    pub(in crate::cuda) const BYTES: usize = 8;
    pub(in crate::cuda) const DEVICE: usize = 32;
    pub(in crate::cuda) const STREAM: usize = 40;
    pub(in crate::cuda) const CORRELATION: usize = 44;
    pub(in crate::cuda) const PEER_CORRELATION: usize = 60;
}

const COPIES: [&str; 11] = [
    "Memcpy",
    "Memcpy HtoD",
    "Memcpy DtoH",
    "Memcpy HtoA",
    "Memcpy AtoH",
    "Memcpy AtoA",
    "Memcpy AtoD",
    "Memcpy DtoA",
    "Memcpy DtoD",
    "Memcpy HtoH",
    "Memcpy PtoP",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RecordContents<'a> {
    /// The name is as the compiler mangled it.
    Kernel {
        name: &'a [u8],
        grid: [u32; 3],
        block: [u32; 3],
    },
    Copy {
        name: &'static str,
        bytes: u64,
    },
    Set {
        bytes: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Record<'a> {
    pub(super) contents: RecordContents<'a>,
    pub(super) device: u16,
    pub(super) stream: u32,
    pub(super) correlation: u32,
    /// Nanoseconds of the recording's clock.
    pub(super) start: u64,
    pub(super) end: u64,
}

/// Reads the record at the start of `bytes`, if it is GPU work and is whole. `text` returns the C string at an
/// address in the record.
pub(super) fn record<'a>(bytes: &[u8], text: impl FnOnce(usize) -> &'a [u8]) -> Option<Record<'a>> {
    let u32_at = |at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    let u64_at = |at: usize| Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    let triple = |at: usize| Some([u32_at(at)?, u32_at(at + 4)?, u32_at(at + 8)?]);
    let kind = u32_at(0)?;
    let (contents, device, stream, correlation) = match kind {
        CONCURRENT_KERNEL => {
            let (grid, block) = (triple(kernel::GRID)?, triple(kernel::BLOCK)?);
            let contents =
                RecordContents::Kernel { name: text(u64_at(kernel::NAME)? as usize), grid, block };
            (contents, kernel::DEVICE, kernel::STREAM, kernel::CORRELATION)
        }
        MEMCPY | PEER_MEMCPY => {
            let name =
                COPIES.get(usize::from(*bytes.get(transfer::DIRECTION)?)).unwrap_or(&COPIES[0]);
            let correlation =
                if kind == MEMCPY { transfer::CORRELATION } else { transfer::PEER_CORRELATION };
            (
                RecordContents::Copy { name, bytes: u64_at(transfer::BYTES)? },
                transfer::DEVICE,
                transfer::STREAM,
                correlation,
            )
        }
        MEMSET => (
            RecordContents::Set { bytes: u64_at(transfer::BYTES)? },
            transfer::DEVICE,
            transfer::STREAM,
            transfer::CORRELATION,
        ),
        _ => return None,
    };
    Some(Record {
        contents,
        device: u32_at(device)?.try_into().unwrap_or(u16::MAX),
        stream: u32_at(stream)?,
        correlation: u32_at(correlation)?,
        start: u64_at(START)?,
        end: u64_at(END)?,
    })
}

impl Record<'_> {
    /// CUPTI gives zeros for work that it could not time, or that had not ended.
    pub(super) fn is_valid(&self) -> bool {
        self.start != 0 && self.end >= self.start
    }
}
