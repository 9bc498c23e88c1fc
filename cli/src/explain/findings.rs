//! Puts the measurements into sentences: findings, and advice on what to annotate.

use std::cmp::Reverse;

use opscope_format::report::units::{percent, time};

use super::explanation::{Explanation, Finding};
use super::gpus::GpuTimes;
use super::graph::Graph;
use super::path::Share;
use super::ranks::Meeting;
use super::slowest::SlowCall;
use super::threads::Workers;
use super::walk::Gap;
use crate::read::Role;

/// A finding is shown only if it concerns at least 1 / `LEAST_PARTS` of the wall time, or is the greatest share of the
/// critical path.
const LEAST_PARTS: u64 = 20;
const SHARES_NAMED: usize = 3;
/// Kernels' names run to hundreds of characters. The tables have more of them, and JSON has all.
const NAME_CHARS: usize = 60;
const ARGS_CHARS: usize = 80;

/// What the advice needs to know of the explained process, besides the figures.
pub struct ProcessProperties {
    pub is_own: bool,
    pub has_marked_waits: bool,
    pub workers: Option<Workers>,
    /// The name of futures that have no parent, such as a service's requests. It is set only if there are at least two.
    pub request: Option<String>,
}

impl ProcessProperties {
    pub fn of(graph: &Graph) -> Self {
        let has_marked_waits = graph.labels.iter().any(|label| label.role.is_wait());
        // In other tools' traces, a second thread that takes work runs while the first one blocks, so it is not a
        // worker.
        let workers = super::threads::workers(graph).filter(|_| graph.is_own);
        let mut requests = graph
            .indices()
            .filter(|&it| graph.role(it) == Role::Future && graph.parent(it).is_none());
        let request = requests.nth(1).map(|it| graph.operator(it).name.clone());
        Self { is_own: graph.is_own, has_marked_waits, workers, request }
    }
}

fn cut(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

fn quoted(name: &str) -> String {
    format!("`{}`", cut(name, NAME_CHARS))
}

fn share(part: u64, whole: u64) -> String {
    percent(part as f64 / whole.max(1) as f64)
}

/// The findings, sorted by the wall time that each concerns, greatest first.
pub fn findings(it: &Explanation, traits: &ProcessProperties) -> Vec<Finding> {
    let path = &it.critical_path;
    let measured = path.rows.iter().filter(|row| row.gap != Some(Gap::BeforeFirstGpuWork));
    let mut shares = Vec::from_iter(measured.take(SHARES_NAMED + 1).map(|row| on_path(it, row)));
    shares.sort_by_key(|finding| Reverse(finding.ns));
    let mut shares = shares.into_iter().take(SHARES_NAMED);
    let mut all = Vec::from_iter(shares.next());
    let others = shares
        .chain(traits.workers.and_then(|workers| of_workers(it, workers)))
        .chain(it.gpus.iter().flat_map(of_gpu))
        .chain(it.ranks.first().map(of_ranks));
    let stake = it.within.as_ref().map_or(it.wall_ns, |within| within.covered_ns);
    all.extend(others.filter(|finding| finding.ns > 0 && finding.ns >= stake / LEAST_PARTS));
    // One slow call is a small part of a long run, but the user still wants to know of it. So slow calls are added
    // after the filter above.
    let slowest = it.slowest.chunk_by(|a, b| (&a.name, &a.domain) == (&b.name, &b.domain));
    all.extend(slowest.filter_map(|calls| of_slow_call(&calls[0], stake)));
    all.sort_by_key(|finding| Reverse(finding.ns));
    all
}

fn on_path(it: &Explanation, row: &Share) -> Finding {
    let length_ns = it.critical_path.length_ns;
    let (whose, ns) = match &it.within {
        Some(within) => {
            // Calls that overlap queue behind each other. That time counts in each call's path, but does not add to the
            // wall time.
            let is_queued = row.gap == Some(Gap::BehindOtherWork);
            let overlap_ns =
                if is_queued { length_ns.saturating_sub(within.covered_ns) } else { 0 };
            let calls = if within.count == 1 {
                String::new()
            } else {
                format!(", summed over {} calls", within.count)
            };
            (
                format!("the critical path of {}{calls}", quoted(&within.name)),
                row.ns.saturating_sub(overlap_ns).min(within.covered_ns),
            )
        }
        None => ("the critical path".to_owned(), row.ns),
    };
    let amount = format!(
        "{} of {whose} ({} of {})",
        share(row.ns, length_ns),
        time(row.ns),
        time(length_ns)
    );
    let under = row
        .mostly_under
        .as_deref()
        .map(|it| format!(", under {},", quoted(it)))
        .unwrap_or_default();
    let name = quoted(&row.name);
    let text = match row.gap {
        Some(Gap::Untraced) => format!("{amount} is outside any scope."),
        Some(Gap::Scheduling) => {
            format!("{amount} is between operators, while workers wake and take up work.")
        }
        Some(Gap::Launching | Gap::BeforeFirstGpuWork) => format!(
            "{amount} is between a launch, or the kernel before, and the start of GPU work."
        ),
        Some(Gap::BehindOtherWork) => {
            format!("{amount} is spent in queues, behind work from other calls.")
        }
        None if row.waiting_ns > row.ns / 2 => {
            format!(
                "{name}{under} is {amount}. For {} of that it is waiting, not computing.",
                time(row.waiting_ns)
            )
        }
        None => format!(
            "{name}{under} is {amount}. At twice the speed it would save up to {}.",
            time(row.ns / 2)
        ),
    };
    Finding { text, ns }
}

fn of_workers(
    it: &Explanation,
    Workers { count, threads, window_ns, busy_ns }: Workers,
) -> Option<Finding> {
    let (each_ns, window) = (busy_ns / count, time(window_ns));
    let busy = share(each_ns, window_ns);
    if threads > count {
        let ns = window_ns - window_ns.min(busy_ns / (count + 1));
        let text = format!(
            "Of the {threads} threads that took work, at most {count} had any at one time, busy for {busy} of {window}. Spread over one more, it would take up to {} less.",
            time(ns)
        );
        return Some(Finding { text, ns });
    }
    if each_ns >= window_ns / 10 * 9 {
        let ns = window_ns / (count + 1);
        let who = if count == 1 {
            "The one worker is".to_owned()
        } else {
            format!("The {count} workers are")
        };
        let text = format!(
            "{who} busy for {busy} of {window}. If the work can be shared out, one more would save up to {}.",
            time(ns)
        );
        return Some(Finding { text, ns });
    }
    let ns = window_ns.saturating_sub(each_ns);
    let on_path = it.critical_path.rows.first().filter(|_| it.within.is_none());
    let meanwhile = on_path
        .map(|row| format!(" The greatest share of the critical path is {}.", quoted(&row.name)));
    let text = format!(
        "The {count} workers are starved: they are busy for {busy} of {window}. Spread evenly, their work would take {} less.{}",
        time(ns),
        meanwhile.unwrap_or_default()
    );
    (count > 1 && each_ns < window_ns / 4 * 3).then_some(Finding { text, ns })
}

fn of_slow_call(call: &SlowCall, stake: u64) -> Option<Finding> {
    let ns = call.elapsed_ns.checked_sub(call.median_elapsed_ns)?;
    let is_striking = ns >= call.median_elapsed_ns.max(1) && ns >= stake / 100;
    let args = Some(super::render::spelled(&call.args)).filter(|args| !args.is_empty());
    let (child, gain_ns) = call.main_cause();
    let text = format!(
        "The slowest {}{} took {}, and the median of {} calls {}. {} took {} more than in that call.",
        quoted(&call.name),
        args.map(|args| format!(" ({})", cut(&args, ARGS_CHARS))).unwrap_or_default(),
        time(call.elapsed_ns),
        call.count,
        time(call.median_elapsed_ns),
        child.map_or("Outside its children, it".to_owned(), |it| format!("Its {}", quoted(it))),
        time(gain_ns),
    );
    (is_striking && !call.is_in_listed).then_some(Finding { text, ns })
}

fn of_gpu(gpu: &GpuTimes) -> [Finding; 2] {
    let device =
        gpu.process.as_ref().map_or(gpu.device.clone(), |it| format!("{} of {it}", gpu.device));
    let amount = |ns| {
        format!(
            "{} of its window ({} of {})",
            share(ns, gpu.window_ns),
            time(ns),
            time(gpu.window_ns)
        )
    };
    let doing =
        gpu.idle_by.iter().take(2).map(|it| format!("{} for {}", quoted(&it.name), time(it.ns)));
    let idle = format!(
        "The GPU {device} is idle for {}, and for {} of that it has been given nothing to run. Meanwhile the host is in {}.",
        amount(gpu.idle_ns),
        time(gpu.starved_ns),
        Vec::from_iter(doing).join(", and in "),
    );
    let exposed = format!(
        "The GPU {device} only communicates for {}: no compute overlaps those collectives.",
        amount(gpu.exposed_communication_ns)
    );
    [
        Finding { text: idle, ns: gpu.idle_ns },
        Finding { text: exposed, ns: gpu.exposed_communication_ns },
    ]
}

fn of_ranks(meeting: &Meeting) -> Finding {
    let cause = meeting.slow_in.as_deref().map(|name| {
        format!(" It spends {} more than they do in {}.", time(meeting.slow_by_ns), quoted(name))
    });
    let text = format!(
        "The others wait {} for {} in {}: it comes last in {} of {} calls.{}",
        time(meeting.wait_ns),
        meeting.last,
        quoted(&meeting.name),
        meeting.last_in,
        meeting.count,
        cause.unwrap_or_default(),
    );
    Finding { text, ns: meeting.wait_ns }
}

/// What the trace lacks, and how to get it.
pub fn advice(it: &Explanation, traits: &ProcessProperties, processes: usize) -> Vec<String> {
    let (path, mut advice) = (&it.critical_path, Vec::new());
    let is_large = |ns: u64| ns > path.length_ns / 10;
    let threads = it.threads.iter().filter(|thread| thread.process == it.process).count();
    if let Some(name) = traits.request.as_deref().filter(|_| it.within.is_none()) {
        advice.push(format!(
            "The calls of {} do not wait for each other, so the path of the whole run says little of any one. `--within` with that name gives the path of each.",
            quoted(name)
        ));
    }
    if traits.is_own && traits.request.is_none() && threads > 1 && traits.workers.is_none() {
        advice.push("Nothing links these threads. Wrap their closures in `opscope::bind` or `bind_each`, or give each job a `Ticket`, and mark blocking calls with `opscope::waiting()`.".to_owned());
    }
    if let Some(name) = &path.ends_in_open {
        advice.push(format!("{} had not ended when the trace did, and nothing else had for long. If that is a hang, `opscope report` lists all that was open.", quoted(name)));
    }
    if let Some(meeting) = it.ranks.first().filter(|meeting| meeting.has_unpaired_calls) {
        advice.push(format!("The ranks have different numbers of calls of {}. Their first {} were paired, which is right only if their traces begin at the same step.", quoted(&meeting.name), meeting.count));
    }
    if path.guessed_links > 0 {
        let cure = if traits.is_own {
            " Work that goes through a `Ticket`, with `ready()`, needs no guess."
        } else {
            ""
        };
        advice.push(format!(
            "Changes of thread or stream on the path that go by times alone, where the trace has no link: {}.{cure}",
            path.guessed_links
        ));
    }
    if let Some((name, ns)) =
        path.unmarked_wait.as_ref().filter(|it| traits.is_own && is_large(it.1))
    {
        advice.push(format!(
            "{} seems to block for {} until the work under it ends, and that counts as busy. Put `opscope::waiting()` round the blocking call.",
            quoted(name),
            time(*ns)
        ));
    }
    for row in path.rows.iter().filter(|row| is_large(row.ns)) {
        let scope = if traits.is_own {
            "`profile_scope!`"
        } else {
            "a span, such as PyTorch's `record_function`"
        };
        if row.gap == Some(Gap::Untraced) && traits.request.is_none() {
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
    if traits.is_own && !it.gpus.is_empty() && !traits.has_marked_waits {
        advice.push("The trace has GPU work and no waits. Put `opscope::waiting()` round the calls that synchronise or read back, so that the path can follow the GPU.".to_owned());
    }
    if processes > 1 && it.ranks.is_empty() {
        advice.push("No operator was found in which the processes wait for each other. Give each collective a scope with a name such as `all_reduce` or `barrier`, and trace the same steps on every rank.".to_owned());
    }
    advice
}
