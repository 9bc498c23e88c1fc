//! What the trace lacks, and how to get it.

use opscope_format::report::units::time;

use super::explanation::Explanation;
use super::graph::Graph;
use super::phrases::quoted;
use super::walk::Gap;
use crate::read::Role;

pub const ANNOTATE: &str = "The trace has samples and no spans, so nothing can be predicted. Mark the functions that are worth annotating with `profile_op` or a scope, and record again.";

/// The name of futures that have no parent, such as a service's requests, if there are at least two.
pub fn request(graph: &Graph) -> Option<&str> {
    let mut requests =
        graph.indices().filter(|&it| graph.role(it) == Role::Future && graph.parent(it).is_none());
    requests.nth(1).map(|it| &*graph.operator(it).name)
}

pub fn advice(it: &Explanation, graph: &Graph, processes: usize) -> Vec<String> {
    let (path, mut advice) = (&it.critical_path, Vec::new());
    let request = request(graph);
    let is_from_elsewhere = |it: u32| {
        !graph.role(it).is_on_gpu()
            && graph.origin(it).is_some_and(|from| from.pusher != graph.span(it).track)
    };
    let has_links = graph.indices().any(is_from_elsewhere);
    let is_large = |ns: u64| ns > path.length_ns / 10;
    let threads = it.threads.iter().filter(|thread| thread.process == it.process).count();
    if let Some(name) = request.filter(|_| it.within.is_none()) {
        advice.push(format!(
            "The calls of {} do not wait for each other, so the path of the whole run says little of any one. `--within` with that name gives the path of each.",
            quoted(name)
        ));
    }
    if graph.is_own && request.is_none() && threads > 1 && !has_links {
        advice.push("Nothing links these threads. Wrap their work in `bind`, or in Rust `bind_each`, or give each job a `Ticket`, and mark blocking calls with opscope's `waiting()`.".to_owned());
    }
    if let Some(name) = &path.ends_in_open {
        advice.push(format!("{} had not ended when the trace did, and nothing else had for long. If that is a hang, `opscope report` lists all that was open.", quoted(name)));
    }
    if let Some(meeting) = it.ranks.first().filter(|meeting| meeting.has_unpaired_calls) {
        advice.push(format!("The ranks have different numbers of calls of {}. Their first {} were paired, which is right only if their traces begin at the same step.", quoted(&meeting.name), meeting.count));
    }
    if path.guessed_links > 0 {
        let cure = if graph.is_own {
            " Work that goes through a `Ticket`, with `ready()` in Rust or C, needs no guess."
        } else {
            ""
        };
        advice.push(format!(
            "Changes of thread or stream on the path that go by times alone, where the trace has no link: {}.{cure}",
            path.guessed_links
        ));
    }
    if let Some((name, ns)) =
        path.unmarked_wait.as_ref().filter(|it| graph.is_own && is_large(it.1))
    {
        advice.push(format!(
            "{} seems to block for {} until the work under it ends, and that counts as busy. Put opscope's `waiting()` round the blocking call.",
            quoted(name),
            time(*ns)
        ));
    }
    for row in path.rows.iter().filter(|row| is_large(row.ns)) {
        let scope =
            if graph.is_own { "a scope" } else { "a span, such as PyTorch's `record_function`" };
        if row.gap == Some(Gap::Untraced) && request.is_none() {
            advice.push(format!("{} of the path is outside any scope. Annotate the loop that calls the operators with {scope}.", time(row.ns)));
        }
    }
    if let Some(rest) = it
        .wall_ns
        .checked_sub(path.length_ns)
        .filter(|&ns| it.within.is_none() && ns > it.wall_ns / 5)
    {
        advice.push(format!("{} of the recording is before the path begins or after it ends, and so is not explained.", time(rest)));
    }
    let returns_early =
        it.operators.iter().filter(|it| it.count > 1 && it.end_to_end_ns / 2 > it.open_ns);
    if let Some(early) = returns_early
        .max_by_key(|it| it.end_to_end_ns)
        .filter(|early| it.within.is_none() && is_large(early.end_to_end_ns))
    {
        advice.push(format!(
            "{} returns before its work ends: its calls take {}, and their work {}. `--within` with its name shows each call from end to end.",
            quoted(&early.name),
            time(early.open_ns),
            time(early.end_to_end_ns)
        ));
    }
    if graph.is_own && !it.gpus.is_empty() && !graph.labels.iter().any(|label| label.role.is_wait())
    {
        advice.push("The trace has GPU work and no waits. Put opscope's `waiting()` round the calls that synchronise or read back, so that the path can follow the GPU.".to_owned());
    }
    if processes > 1 && it.ranks.is_empty() {
        advice.push("No operator was found in which the processes wait for each other. Give each collective a scope with a name such as `all_reduce` or `barrier`, and trace the same steps on every rank.".to_owned());
    }
    advice
}
