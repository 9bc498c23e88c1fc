//! Says where a trace's wall time went.
//!
//! Each process of the input becomes an `execution`, and then a `graph`. The other modules each answer one question from
//! that. `causes` says what each wait was for, both to the critical path's `walk` and to the `replay`. `findings` puts
//! the answers into sentences.

mod advice;
mod arguments;
mod calls;
mod causes;
mod endings;
mod execution;
mod explanation;
mod findings;
mod first_findings;
mod gpus;
mod graph;
mod page;
mod path;
mod phrases;
mod predictions;
mod processes;
mod ranks;
mod render;
mod replay;
mod sampled;
mod slowest;
mod slowness;
mod threads;
mod timeline;
mod track;
mod union;
mod walk;

pub use first_findings::first_findings;
pub use page::for_page;
pub use processes::{Questions, explain};
pub use render::text;
pub use track::CriticalPaths;
