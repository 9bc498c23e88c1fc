// A returned `impl Trait` shows its auto traits to the caller, but rustdoc does not list them.

fn bind_crosses_threads(work: impl FnOnce() + Send + 'static) -> impl Send + 'static {
    opscope::bind(work)
}

fn bind_each_crosses_threads(work: impl Fn(u8) + Send + Sync) -> impl Send + Sync {
    opscope::bind_each(work)
}
