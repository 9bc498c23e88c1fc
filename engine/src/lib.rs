//! Two dependency engines behind one trait, profiled through `opscope`'s public API alone.
//!
//! An operator declares the variables that it reads and writes. [`Naive`] runs it inside the
//! push. [`Threaded`] runs it on a worker once the earlier operators on those variables allow.
//! Both give the same values, the same errors and the same rows in a report.
//!
//! ```
//! use opscope_engine::{Engine, Op, Threaded, Var};
//!
//! let engine = Threaded::new()?;
//! let (x, y) = (Var::new(3.0_f32), Var::new(0.0));
//! let (input, output) = (x.clone(), y.clone());
//! engine.push(Op::named("square").reads(&x).writes(&y).run(move |cx| {
//!     *cx.write(&output)? = cx.read(&input)?.powi(2);
//!     Ok(())
//! }));
//! assert_eq!(y.get(&engine)?, 9.0);
//! # Ok::<(), opscope_engine::Error>(())
//! ```

#![forbid(unsafe_code)]

// Each layer uses only those below it.
mod kind;
mod op;

mod execute;

mod completion;

mod context;

mod var;

mod engine;

mod route;

mod running;

mod scheduler;

mod tasks;

mod graph;

mod error;

mod description;

mod access;
mod lock;

pub use access::AnyVar;
pub use completion::Completion;
pub use context::{Context, Ref, RefMut};
pub use engine::{Engine, Naive, Threaded};
pub use error::{Error, Outcome};
pub use kind::Kind;
pub use op::Op;
pub use route::Operator;
pub use var::Var;
