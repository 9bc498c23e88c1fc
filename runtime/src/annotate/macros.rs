//! The function-like macros. They hand their tokens, and this crate's path, to the macro crate.

/// Times the rest of the block.
///
/// ```
/// use opscope::profile_scope;
/// # let (n, shape, layer) = (8, [2, 4], String::from("layer0"));
///
/// profile_scope!("decode");
/// profile_scope!("load", domain = "io", args(batch = n, ?shape), bytes = 4 * n);
/// profile_scope!(layer); // a name known only at run time
/// ```
///
/// After the name come any of [`profile_op`](crate::profile_op)'s options `domain`, `args`,
/// `flops`, `bytes` and `custom`. No expression is evaluated unless it is recorded.
///
/// With no recording it costs a load and a branch. Across an `.await` it is suspended with the annotated
/// future that it is in. A `Send` future cannot hold it: use [`async_scope!`](crate::async_scope) there.
#[macro_export]
macro_rules! profile_scope {
    ($($tokens:tt)*) => {
        let _scope = $crate::enter_scope!($($tokens)*);
    };
}

/// As [`profile_scope!`], but gives the [`Scope`](crate::Scope) guard, to be dropped at will.
///
/// ```
/// let loading = opscope::enter_scope!("load");
/// let data = vec![0; 1024];
/// drop(loading);
/// ```
#[macro_export]
macro_rules! enter_scope {
    ($($tokens:tt)*) => {
        $crate::__macros::site! { $crate scope $($tokens)* }
    };
}

/// Begins a call that may move between threads, and gives its [`AsyncScope`](crate::AsyncScope).
/// It takes what [`profile_scope!`] takes.
///
/// ```
/// # async fn fetch() {}
/// # async fn example() {
/// opscope::async_scope!("fetch", domain = "io").wrap(fetch()).await;
/// # }
/// ```
///
/// The call stands under the path on which it began, wherever it is polled.
#[macro_export]
macro_rules! async_scope {
    ($($tokens:tt)*) => {
        $crate::__macros::site! { $crate async_scope $($tokens)* }
    };
}

/// Sets or changes a counter.
///
/// ```
/// use opscope::counter;
/// # let (depth, n) = (3, 16);
///
/// counter!("queue_depth", depth);
/// counter!("tokens", += n);
/// counter!("loss", 0.25, domain = "train");
/// ```
///
/// Sites with one domain and name share one counter, an `i64` or an `f64` by its first use. With
/// `enable` every update applies, recording or not, at the cost of one atomic exchange. Without
/// it the operand is not evaluated.
#[macro_export]
macro_rules! counter {
    ($($tokens:tt)*) => {
        $crate::__macros::site! { $crate counter $($tokens)* }
    };
}

/// Marks a moment in the trace.
///
/// ```
/// # let epoch = 1;
/// opscope::marker!("epoch_end");
/// opscope::marker!("checkpoint", scope = process, domain = "io", args(epoch));
/// ```
///
/// `scope` is `thread`, the default, `process` or `global`.
#[macro_export]
macro_rules! marker {
    ($($tokens:tt)*) => {
        $crate::__macros::site! { $crate marker $($tokens)* }
    };
}
