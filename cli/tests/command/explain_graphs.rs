//! The critical path of random graphs against every path of the graph, and their replay against a plain model.

use std::sync::mpsc::{Sender, channel};

use opscope::{Scope, Ticket, enter_scope};
use opscope_tests::{advance, clock};
use serde_json::Value;

use crate::support::{Folder, record_as};

struct Task {
    ns: u64,
    /// Earlier tasks that it depends on.
    inputs: Vec<usize>,
}

enum Order {
    Begin(Ticket, String),
    /// End the task, and then say that these are ready.
    End(Vec<Ticket>),
}

/// A thread that does one thing at a time, so that the test decides the order and moves the clock.
struct Worker {
    orders: Sender<(Order, Sender<Vec<Ticket>>)>,
}

impl Worker {
    fn spawn<'scope>(scope: &'scope std::thread::Scope<'scope, '_>) -> Self {
        let (orders, given) = channel::<(Order, Sender<Vec<Ticket>>)>();
        scope.spawn(move || {
            let mut running: Option<(Scope, opscope::Entered)> = None;
            for (order, answer) in given {
                drop(running.take());
                let mut released = Vec::new();
                match order {
                    Order::Begin(ticket, name) => {
                        let entered = ticket.enter();
                        running = Some((enter_scope!(name), entered));
                    }
                    Order::End(tickets) => released = tickets,
                }
                released.iter_mut().for_each(Ticket::ready);
                answer.send(released).unwrap();
            }
        });
        Self { orders }
    }

    fn tell(&self, order: Order) -> Vec<Ticket> {
        let (answer, answered) = channel();
        self.orders.send((order, answer)).unwrap();
        answered.recv().unwrap()
    }
}

/// Runs each task as soon as it is ready and a worker is free. Gives the task that each one followed on its worker.
fn run(tasks: &[Task], workers: usize) -> Vec<Option<usize>> {
    let mut followed = vec![None; tasks.len()];
    let _graph = enter_scope!("graph");
    let mut tickets = Vec::from_iter(tasks.iter().map(|_| Some(Ticket::new())));
    let mut unmet = Vec::from_iter(tasks.iter().map(|task| task.inputs.len()));
    let _waiting = opscope::waiting();
    std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..workers).map(|_| Worker::spawn(scope)));
        let (mut now, mut ends, mut last) =
            (0, vec![None; workers.len()], vec![None; workers.len()]);
        loop {
            for (index, worker) in workers.iter().enumerate() {
                let ready = (0..tasks.len()).find(|&it| unmet[it] == 0 && tickets[it].is_some());
                if let Some(task) = ready.filter(|_| ends[index].is_none()) {
                    worker.tell(Order::Begin(tickets[task].take().unwrap(), format!("t{task}")));
                    (ends[index], followed[task]) =
                        (Some((now + tasks[task].ns, task, index)), last[index]);
                }
            }
            let Some((end, task, index)) = ends.iter().flatten().min().copied() else { break };
            advance(end - now);
            (now, ends[index], last[index]) = (end, None, Some(task));
            let dependants =
                Vec::from_iter((0..tasks.len()).filter(|&it| tasks[it].inputs.contains(&task)));
            dependants.iter().for_each(|&it| unmet[it] -= 1);
            let released = Vec::from_iter(dependants.into_iter().filter(|&it| unmet[it] == 0));
            let given = released.iter().map(|&it| tickets[it].take().unwrap()).collect();
            for (&task, ticket) in released.iter().zip(workers[index].tell(Order::End(given))) {
                tickets[task] = Some(ticket);
            }
        }
    });
    followed
}

/// Every path that ends with `task`, as its tasks.
fn paths_to(task: usize, before: &dyn Fn(usize) -> Vec<usize>) -> Vec<Vec<usize>> {
    let mut paths = Vec::from_iter(before(task).into_iter().flat_map(|it| paths_to(it, before)));
    paths.push(Vec::new());
    paths.iter_mut().for_each(|path| path.push(task));
    paths
}

fn shares(path: &Value) -> Vec<(String, u64)> {
    let share =
        |row: &Value| (row["name"].as_str().unwrap().to_owned(), row["ns"].as_u64().unwrap());
    let mut shares = Vec::from_iter(path["rows"].as_array().unwrap().iter().map(share));
    shares.sort();
    shares
}

fn random_tasks(random: &mut fastrand::Rng, count: usize) -> Vec<Task> {
    let task = |index| Task {
        ns: random.u64(1..1_000_000_000) >> random.u32(0..16) | 1,
        inputs: (0..index).filter(|_| random.u32(0..4) == 0).collect(),
    };
    (0..count).map(task).collect()
}

/// When each task ends, if it starts as soon as those `before` it have ended.
fn ends(lengths: &[u64], before: &dyn Fn(usize) -> Vec<usize>) -> Vec<u64> {
    let mut ends = vec![0; lengths.len()];
    for task in (0..lengths.len()).cycle().take(lengths.len().pow(2)) {
        ends[task] = lengths[task] + before(task).into_iter().map(|it| ends[it]).max().unwrap_or(0);
    }
    ends
}

#[test]
fn a_replay_keeps_each_workers_order_and_starts_work_when_its_releaser_ends() {
    let mut changed = 0;
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut tasks = random_tasks(&mut random, 3 + seed as usize % 12);
        tasks.iter_mut().for_each(|task| task.ns *= 4);
        let (name, mut followed) = (["t.opscope", "t.json"][seed as usize % 2], Vec::new());
        let (_, trace) =
            record_as(name, clock::config(), || followed = run(&tasks, 1 + seed as usize % 5));
        let mut lengths = Vec::from_iter(tasks.iter().map(|task| task.ns));
        let recorded = ends(&lengths, &|task| {
            tasks[task].inputs.iter().copied().chain(followed[task]).collect()
        });
        let releaser =
            |task: usize| tasks[task].inputs.iter().copied().max_by_key(|&it| recorded[it]);

        let mut flags = String::new();
        for (task, ns) in lengths.iter_mut().enumerate() {
            let speed = [1.0, 1.0, 2.0, 4.0, 0.5][random.usize(..5)];
            *ns = (*ns as f64 / speed) as u64;
            flags += &format!(" --what-if t{task}={speed}x");
        }
        let replayed =
            ends(&lengths, &|task| releaser(task).into_iter().chain(followed[task]).collect());
        let [before, after] = [&recorded, &replayed].map(|ends| *ends.iter().max().unwrap());
        changed += usize::from(before != after);
        for (flags, after) in [
            (&*flags, after),
            (&format!("{flags} --within graph"), after),
            (" --what-if *=1x", before),
        ] {
            let json: Value = serde_json::from_str(
                &Folder::with(&[]).pipe(&format!("explain - -f json{flags}"), &trace).out,
            )
            .unwrap();
            let times = ["before_ns", "after_ns"].map(|key| json["what_if"][key].as_u64().unwrap());
            assert_eq!(times, [before, after], "seed {seed}:{flags}");
        }
    }
    assert!(changed > 40, "{changed}");
}

#[test]
fn the_path_is_the_longest_of_all_paths() {
    for seed in 0..60 {
        let tasks = random_tasks(&mut fastrand::Rng::with_seed(seed), 3 + seed as usize % 12);
        // With a worker for each task, only dependencies hold work up.
        let workers = if seed % 2 == 0 { tasks.len() } else { 1 + seed as usize / 2 % 3 };
        let (name, mut followed) = (["t.opscope", "t.json"][seed as usize / 6 % 2], Vec::new());
        let (_, trace) = record_as(name, clock::config(), || followed = run(&tasks, workers));

        let before = |task: usize| {
            let on_worker = followed[task]
                .filter(|it| workers < tasks.len() && !tasks[task].inputs.contains(it));
            Vec::from_iter(tasks[task].inputs.iter().copied().chain(on_worker))
        };
        let length = |path: &Vec<usize>| path.iter().map(|&it| tasks[it].ns).sum::<u64>();
        let longest =
            (0..tasks.len()).flat_map(|it| paths_to(it, &before)).max_by_key(length).unwrap();
        let mut expected =
            Vec::from_iter(longest.iter().map(|&it| (format!("t{it}"), tasks[it].ns)));
        expected.sort();

        for line in ["explain - -f json", "explain - -f json --within graph"] {
            let json: Value =
                serde_json::from_str(&Folder::with(&[]).pipe(line, &trace).out).unwrap();
            let path = &json["critical_path"];
            assert_eq!(shares(path), expected, "seed {seed}: {line}");
            assert_eq!(
                (&path["length_ns"], &path["guessed_links"]),
                (&length(&longest).into(), &0.into())
            );
        }
    }
}
