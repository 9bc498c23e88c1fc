//! Adds up samples and pauses by what they belong to.

use std::collections::BTreeMap;

use foldhash::HashMap;
use opscope_format::names::{IdMap, ROOT};
use opscope_format::record::Kind;
use opscope_format::record::samples::LOOKS_EVERY_NS;

use super::claims::Owner;
use super::store::{SampledThread, Samples};
use crate::read::{Label, Tables};
use crate::trace::tally::add;

/// What a sample is counted under.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    /// The self time of the spans with this label.
    Label(u32),
    /// The marked waits with this label.
    Wait(u32),
    /// The calls with this name that had not ended.
    Open(String),
    /// No span, on the threads with this name.
    NoScope(String),
}

impl Holder {
    /// The name of the row that stands for it, unless it is an operator's self time.
    pub fn row_name(&self) -> Option<String> {
        match self {
            Self::Label(_) => None,
            Self::Wait(_) => Some("[in a marked wait]".to_owned()),
            Self::Open(name) => Some(format!("[still open: {name}]")),
            Self::NoScope(thread) => Some(format!("[no scope: {thread}]")),
        }
    }

    /// Whether it is the program's code in no scope, and not one of the recorder's own threads.
    pub fn is_unannotated(&self) -> bool {
        matches!(self, Self::NoScope(thread) if !is_recorders(thread))
    }
}

fn is_recorders(thread: &str) -> bool {
    thread.starts_with("opscope-")
}

#[derive(Clone, Default)]
pub struct Sums {
    /// The number of samples of each stack.
    pub stacks: IdMap<u32, u64>,
    pub samples: u64,
    /// The samples times their period.
    pub sampled_ns: u64,
    /// For what is in no row, and so has no self time: its time on a core.
    pub on_cpu_ns: u64,
    pub asleep_ns: u64,
    pub preempted_ns: u64,
    /// How long its process, or any that has no spans, ran in no scope while it slept.
    pub unscoped_meanwhile_ns: u64,
    /// How many of its sleeps were looked at, and their weights by what they were on.
    pub sleeps_seen: u64,
    pub sleeps: BTreeMap<String, u64>,
}

impl Sums {
    pub fn add(&mut self, other: &Self) {
        for (&stack, &count) in &other.stacks {
            *self.stacks.entry(stack).or_default() += count;
        }
        for (kind, &weight) in &other.sleeps {
            add(self.sleeps.entry(kind.clone()).or_default(), weight);
        }
        self.samples += other.samples;
        self.sleeps_seen += other.sleeps_seen;
        add(&mut self.sampled_ns, other.sampled_ns);
        add(&mut self.on_cpu_ns, other.on_cpu_ns);
        add(&mut self.asleep_ns, other.asleep_ns);
        add(&mut self.preempted_ns, other.preempted_ns);
        add(&mut self.unscoped_meanwhile_ns, other.unscoped_meanwhile_ns);
    }

    pub fn off_cpu_ns(&self) -> u64 {
        self.asleep_ns.saturating_add(self.preempted_ns)
    }
}

/// What a thread waits for when it sleeps in this function of the kernel. The names vary between releases.
pub fn sleep_kind(channel: &str) -> &str {
    let kinds: [(&[&str], &str); 5] = [
        (&["futex"], "a lock or another thread"),
        (&["nanosleep"], "a timer"),
        (&["do_wait", "kernel_clone", "vfork"], "a child process"),
        (&["lock_inode", "locks_", "flock", "setlk"], "a file's lock"),
        (
            &[
                "poll",
                "select",
                "pipe",
                "sock",
                "sk_",
                "tcp_",
                "inet_",
                "unix_",
                "tty",
                "wait_woken",
                "skb",
                "io_",
                "folio",
                "page",
                "blk",
                "bio",
                "jbd2",
                "buffer",
                "sync",
                "nfs",
                "rpc_",
                "rq_qos",
                "request_wait_answer",
            ],
            "I/O",
        ),
    ];
    let known =
        kinds.into_iter().find(|(words, _)| words.iter().any(|word| channel.contains(word)));
    known.map_or(channel, |(_, kind)| kind)
}

impl SampledThread {
    /// Its time asleep, and its time preempted.
    pub fn paused_ns(&self) -> (u64, u64) {
        let mut sums = (0, 0);
        for pause in &self.pauses {
            add(if pause.is_sleep() { &mut sums.0 } else { &mut sums.1 }, pause.ns());
        }
        sums
    }

    pub fn on_cpu_ns(&self) -> u64 {
        let (asleep_ns, preempted_ns) = self.paused_ns();
        self.watched_ns().saturating_sub(asleep_ns).saturating_sub(preempted_ns)
    }
}

impl Samples {
    /// The sums of each row that is no operator's, with the row's first holder and its self time.
    pub fn other_rows<'a>(&self, all: &'a BTreeMap<Holder, Sums>) -> Vec<(&'a Holder, Sums, u64)> {
        let mut by_name = BTreeMap::new();
        for (holder, sums) in all {
            // The recorder's own threads are no part of the program's work. The table of threads has them.
            if let Some(name) = holder.row_name()
                && !matches!(holder, Holder::NoScope(thread) if is_recorders(thread))
            {
                by_name.entry(name).or_insert((holder, Sums::default())).1.add(sums);
            }
        }
        let period_ns = self.sampling.as_ref().map_or(0, |it| it.period_ns);
        let mut rows = Vec::new();
        for (holder, mut sums) in by_name.into_values() {
            // A thread that sleeps in a marked wait or outside its work is idle, which is no part of any self time.
            if !matches!(holder, Holder::Open(_)) {
                sums = Sums {
                    asleep_ns: 0,
                    unscoped_meanwhile_ns: 0,
                    sleeps: BTreeMap::new(),
                    ..sums
                };
            }
            // What has run only in the kernel may have no sample.
            if sums.samples > 0 || sums.on_cpu_ns.max(sums.asleep_ns) / 10 > period_ns {
                let self_ns = sums.on_cpu_ns.saturating_add(sums.off_cpu_ns());
                rows.push((holder, sums, self_ns));
            }
        }
        rows
    }

    /// What is counted for an owner on this thread. `label_of` gives the label of a real one.
    pub fn holder(
        &self,
        tables: &Tables,
        thread: &SampledThread,
        owner: Owner,
        label_of: impl Fn(Owner) -> u32,
    ) -> Option<Holder> {
        let no_scope = || Holder::NoScope(pool_name(self.stacks.text(thread.name)));
        let id = match owner {
            Owner::LEFT_OUT => return None,
            Owner::NOBODY => return Some(no_scope()),
            _ => label_of(owner),
        };
        let label @ &Label { kind, path, name, .. } = tables.label(id);
        Some(match kind {
            Some(Kind::Wait) => Holder::Wait(id),
            Some(Kind::Bound) if path == ROOT => no_scope(),
            _ if label.is_unfinished => Holder::Open(tables.dictionary(label).shown(name)),
            _ => Holder::Label(id),
        })
    }

    pub fn sums(
        &self,
        tables: &Tables,
        label_of: impl Fn(Owner) -> u32 + Copy,
    ) -> BTreeMap<Holder, Sums> {
        // When threads were sampled in no scope: by process, or under `None` for all the processes that have no spans.
        let mut unscoped = IdMap::<_, Vec<i64>>::default();
        let with_spans = foldhash::HashSet::from_iter(
            self.threads.iter().filter(|it| it.has_spans).map(|it| it.process),
        );
        for thread in self
            .threads
            .iter()
            .filter(|it| !with_spans.is_empty() && !is_recorders(self.stacks.text(it.name)))
        {
            let samples = thread.samples.iter().filter(|sample| sample.owner == Owner::NOBODY);
            let process = Some(thread.process).filter(|it| with_spans.contains(it));
            unscoped.entry(process).or_default().extend(samples.map(|sample| sample.time));
        }
        for times in unscoped.values_mut() {
            times.sort_unstable();
        }
        let mut all = BTreeMap::<Holder, Sums>::new();
        for thread in &self.threads {
            let unscoped = [Some(thread.process), None]
                .map(|it| unscoped.get(&it).map_or(&[][..], Vec::as_slice));
            let key = |owner| match owner {
                Owner::NOBODY | Owner::LEFT_OUT => owner,
                _ => Owner(label_of(owner)),
            };
            for (owner, sums) in self.sums_of_thread(thread, unscoped, key) {
                if let Some(holder) = self.holder(tables, thread, owner, |label| label.0) {
                    all.entry(holder).or_default().add(&sums);
                }
            }
        }
        all
    }

    fn sums_of_thread(
        &self,
        thread: &SampledThread,
        unscoped: [&[i64]; 2],
        key: impl Fn(Owner) -> Owner,
    ) -> HashMap<Owner, Sums> {
        let mut all = HashMap::<Owner, Sums>::default();
        for sample in &thread.samples {
            let sums = all.entry(key(sample.owner)).or_default();
            *sums.stacks.entry(sample.stack).or_default() += 1;
            sums.samples += 1;
            add(&mut sums.sampled_ns, thread.period_ns);
        }
        for pause in &thread.pauses {
            let sums = all.entry(key(pause.owner)).or_default();
            if !pause.is_sleep() {
                add(&mut sums.preempted_ns, pause.ns());
                continue;
            }
            add(&mut sums.asleep_ns, pause.ns());
            let before = |time| {
                unscoped.map(|all| all.partition_point(|&it| it < time) as u64).iter().sum::<u64>()
            };
            let meanwhile = before(pause.end) - before(pause.start);
            add(&mut sums.unscoped_meanwhile_ns, meanwhile.saturating_mul(thread.period_ns));
            if let Some(channel) = pause.channel(&self.stacks) {
                let weight = sums.sleeps.entry(sleep_kind(channel).to_owned()).or_default();
                sums.sleeps_seen += 1;
                // A short sleep that was seen stands for those between two looks.
                add(weight, pause.ns().max(LOOKS_EVERY_NS));
            }
        }
        // Switches give a thread's time on a core. Where that is shared with spans, only samples tell the parts.
        let has_all_switches = self.sampling.as_ref().is_some_and(|it| it.lost_switches == 0);
        for sums in all.values_mut() {
            sums.on_cpu_ns = if has_all_switches && !thread.has_spans {
                thread.on_cpu_ns()
            } else {
                sums.sampled_ns
            };
        }
        all
    }
}

/// A thread's name, with `*` for the number that tells it from the others in its pool, as in `worker-*`.
pub fn pool_name(thread: &str) -> String {
    let stem = thread.trim_end_matches(|it: char| it.is_ascii_digit());
    let is_numbered = stem.len() < thread.len() && stem.ends_with(['-', '_', ' ', '/', '#', ':']);
    if is_numbered { format!("{stem}*") } else { thread.to_owned() }
}
