//! Turns a copy of a stack into the places in the code that it leads through.
//!
//! The tables that compilers write for exceptions say how to find each caller, so no frame pointers are needed.

use framehop::{CacheNative, FrameAddress, MayAllocateDuringUnwind, UnwindRegsNative, Unwinder};

use super::binaries::Binaries;
use super::mappings::Mappings;

/// A deeper stack is cut.
pub const MOST_CALLS: usize = 256;

/// The registers that the kernel copies, by perf's numbers: the frame pointer, any link register, the stack pointer and
/// the instruction pointer. They come in that order.
pub const REGISTER_MASK: u64 = if cfg!(target_arch = "x86_64") { 0b111 << 6 } else { 0b1111 << 29 };
type Registers = [u64; REGISTER_MASK.count_ones() as usize];

#[cfg(target_arch = "x86_64")]
fn for_unwinding([frame, stack, instruction]: Registers) -> UnwindRegsNative {
    UnwindRegsNative::new(instruction, stack, frame)
}

#[cfg(target_arch = "aarch64")]
fn for_unwinding([frame, link, stack, _]: Registers) -> UnwindRegsNative {
    // A return address may carry a signature above its 48 bits.
    let mask = framehop::aarch64::PtrAuthMask(u64::MAX >> 16);
    UnwindRegsNative::new_with_ptr_auth_mask(mask, link, stack, frame)
}

/// What the kernel copied of a thread. It is never stored.
pub struct StackCopy {
    /// A 32-bit process has none.
    pub registers: Option<Registers>,
    /// From the stack pointer upwards.
    pub bytes: Vec<u8>,
    pub is_in_kernel: bool,
}

/// An instruction, by the index of its binary and the address that the binary states for it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub binary: u32,
    pub address: u64,
}

#[derive(Default)]
pub struct Unwinding {
    pub binaries: Binaries,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

impl Unwinding {
    /// Gives the stack's places from the innermost, and whether they reach the start of its thread.
    pub fn places(
        &mut self,
        pid: u32,
        mappings: &Mappings,
        copy: &StackCopy,
    ) -> (Vec<Place>, bool) {
        let mut places = Vec::new();
        let Some(all @ [.., stack_pointer, mut address]) = copy.registers else {
            return (places, false);
        };
        let mut registers = for_unwinding(all);
        let mut read_stack = |address: u64| {
            let offset = address.checked_sub(stack_pointer).ok_or(())?;
            let word = copy.bytes.get(offset as usize..).and_then(<[u8]>::first_chunk);
            word.copied().map(u64::from_ne_bytes).ok_or(())
        };
        while places.len() < MOST_CALLS
            && let Some(mapping) = mappings.at(address)
        {
            let (index, binary) = self.binaries.of(pid, mapping);
            // Code that has no file has no address of its own. Its caller is looked for by the frame pointer.
            let stated = binary.stated_address(mapping, address).unwrap_or(1);
            let frame = match FrameAddress::from_return_address(stated) {
                Some(caller) if !places.is_empty() => caller,
                _ => FrameAddress::from_instruction_pointer(stated),
            };
            places.push(Place { binary: index, address: frame.address_for_lookup() });
            if frame.is_return_address() && binary.entry.start > 0 && binary.entry.contains(&stated)
            {
                return (places, true);
            }
            match binary.unwinder.unwind_frame(
                frame,
                &mut registers,
                &mut self.cache,
                &mut read_stack,
            ) {
                Ok(Some(caller)) => address = caller,
                Ok(None) => return (places, binary.has_unwind_tables),
                Err(_) => break,
            }
        }
        (places, false)
    }
}
