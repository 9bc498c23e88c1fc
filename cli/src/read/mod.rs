//! From bytes to records. Nothing past this folder knows what kind of file a span came from.
//!
//! - `native` and `own_json` decode opscope's own traces, whose spans say which path they are on.
//! - `import` gives paths to the spans of other tools, and to those of opscope's first release.
//! - `survey` says which recordings a file holds, without keeping anything of them.

mod arguments;
mod chrome;
mod context;
mod import;
pub mod json;
pub mod limits;
pub mod names;
mod native;
mod own;
mod own_json;
mod reader;
mod record;
pub mod room;
mod source;
mod split;
mod stacks;
mod survey;
mod tables;
mod warning;

pub use arguments::{ArgumentReader, Arguments};
pub use context::{Options, Purpose, Sink};
pub use import::tools;
pub use reader::{File, Reader, check_strictly};
pub use record::{
    Binding, Drawn, FlowPoint, FlowStep, Memory, NEVER, NONE, Origin, Record, Role, SampleRecord,
    Span, Window, spanning,
};
pub use source::{Decoded, Source, decoded};
pub use split::{Splitter, for_each_argument};
pub use stacks::{StackSet, file_name, unnamed_function};
pub use survey::{Depth, Identity, Piece, Survey};
pub use tables::{Label, Recording, Tables, Track};
pub use warning::{Counted, Incomplete, Warning};
