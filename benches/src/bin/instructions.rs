//! Makes calls of one kind for callgrind to count: `instructions plain|work|named|ticket [TRACE]`.
//!
//! Run it with `--toggle-collect='*counted_calls*'`, and divide by 100,000. `OPSCOPE_OVERHEAD` gives it a budget.

use std::hint::black_box;

use opscope::{Config, OnFull, Ticket, profile_op, profile_scope};

#[inline(never)]
#[profile_op]
fn plain(value: u64) -> u64 {
    black_box(value)
}

#[inline(never)]
#[profile_op(args(m, n = m + 1, k = 4096), flops = 2 * m)]
fn work(m: u64) -> u64 {
    black_box(m)
}

#[inline(never)]
fn named(m: u64) -> u64 {
    let name = black_box("model.layers.10.self_attn.q_proj.mm");
    profile_scope!(name, args(m, n = m + 1, k = 4096), flops = 2 * m);
    black_box(m)
}

#[inline(never)]
fn ticket(value: u64) -> u64 {
    let mut ticket = Ticket::new();
    black_box(&mut ticket).ready();
    let _entered = ticket.enter();
    plain(value)
}

#[inline(never)]
fn counted_calls(call: fn(u64) -> u64) -> u64 {
    (0..100_000).map(call).sum()
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    let call: fn(u64) -> u64 = match arguments.next().as_deref() {
        Some("plain") => plain,
        Some("work") => work,
        Some("named") => named,
        Some("ticket") => ticket,
        _ => panic!("expected plain, work, named or ticket"),
    };
    let config = Config::from_env().expect("the variables are valid").on_full(OnFull::Ring);
    let _profiler = arguments.fold(config, Config::trace).start().expect("it starts");
    black_box(call(0));
    black_box(counted_calls(black_box(call)));
}
