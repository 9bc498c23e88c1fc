//! Every call into NVIDIA's libraries, and every callback out of them.
//!
//! The libraries are loaded at run time and never unloaded. The test in `declarations` checks the layouts and
//! numbers here against NVIDIA's headers.
#![allow(unsafe_code)]

pub(super) mod buffers;
pub(super) mod callbacks;
mod cupti;
mod driver;
pub(super) mod parameters;
mod tear_down;
mod timestamps;

#[cfg(test)]
pub(super) use cupti::{BUFFER_PER_THREAD, FLUSH_FORCED, TAKEN};
pub(super) use cupti::{Subscription, count_records, device_of, has_stream};
#[cfg(all(test, feature = "cudarc"))]
pub(super) use driver::RELAXED_CAPTURE;
#[cfg(feature = "cudarc")]
pub(crate) use driver::unnoticed;
pub(super) use driver::{Context, device_uuid, has_loaded_driver, synchronize};

/// Declares a table of C functions that give a status, and its loader.
macro_rules! functions {
    ($table:ident { $($name:ident($($parameter:ty),*);)* }) => {
        #[allow(non_snake_case)]
        #[cfg_attr(not(feature = "cudarc"), allow(dead_code))]
        pub(super) struct $table {
            $(pub(super) $name: unsafe extern "C" fn($($parameter),*) -> u32,)*
        }

        impl $table {
            pub(super) fn load(path: &std::path::Path) -> Result<Self, String> {
                let describe = |error: libloading::Error| match std::error::Error::source(&error) {
                    Some(cause) => cause.to_string(),
                    None => error.to_string(),
                };
                // SAFETY: the names are NVIDIA's, with the signatures of its headers, and the
                // library stays loaded for as long as the pointers live.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(libloading::Library::new(path).map_err(describe)?);
                    Ok(Self { $($name: *library.get(stringify!($name)).map_err(describe)?,)* })
                }
            }
        }
    };
}
use functions;
