//! Work and arguments that are known only once a call is under way.

use super::details::Details;

/// Gives work or arguments to the innermost scope called `name` that is open on this thread. In a future, that is any
/// scope or annotated future that the running code is inside.
///
/// ```
/// #[opscope::profile_op]
/// fn generate(prompt: &str) -> String {
///     let answer = prompt.repeat(2);
///     opscope::amend("generate", |call| {
///         call.value("tokens", &answer.len());
///         call.flops(1_000_000 * answer.len());
///     });
///     answer
/// }
/// ```
///
/// Work adds to what the call has declared, and an argument replaces one with the same key. `describe` runs only if the
/// scope is being timed. The report warns of a name that no open scope had.
#[inline]
pub fn amend(name: &str, describe: impl FnOnce(&mut Details<'_>)) {
    #[cfg(recording)]
    #[inline(never)]
    fn amend(name: &str, describe: &mut dyn FnMut(&mut Details<'_>)) -> Option<()> {
        let mut busy = crate::record::Busy::enter()?;
        let recorder = busy.recorder()?;
        let depth = recorder.open_scope_named(name)?;
        Details::gather_late(recorder, describe);
        recorder.amend_at(depth);
        Some(())
    }
    #[cfg(recording)]
    if crate::is_recording() {
        let mut once = Some(describe);
        amend(name, &mut |call| {
            if let Some(describe) = once.take() {
                describe(call);
            }
        });
    }
}
