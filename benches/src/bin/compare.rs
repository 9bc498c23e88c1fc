//! opscope, with every feature built in, beside the floor and its peers. It prints a Markdown table
//! for each load. Each figure is a median over shuffled rounds of fresh processes.
//!
//! The argument is the number of rounds. With 0 it only builds.

use std::path::{Path, PathBuf};
use std::process::Command;

use opscope_benches::{COMPARED_SPANS, median, shuffled_rounds};

/// A load, by the name that the programs know it, and its number of threads.
type Load = (&'static str, u32);

const IDLE: Load = ("idle", 1);
const PLAIN: Load = ("plain", 1);
const TWO_THREADS: Load = ("plain", 2);
const OPERATOR: Load = ("operator", 1);
const NAMED: Load = ("named", 1);
const SHORT: Load = ("short", 1);

const IDLE_CALLS: u64 = 10_000_000;

struct Row {
    name: &'static str,
    program: &'static str,
    /// Another build of the program, where idling needs one.
    idle_program: Option<&'static str>,
    /// A variable that the program gets, and its value.
    variable: Option<(&'static str, &'static str)>,
    spans: u64,
    /// The loads for which it has nothing near.
    lacks: &'static [Load],
}

const fn row(name: &'static str, program: &'static str) -> Row {
    Row { name, program, idle_program: None, variable: None, spans: COMPARED_SPANS, lacks: &[] }
}

/// The first is the floor, whose plain span is the unit of every table.
const ROWS: [Row; 11] = [
    Row { lacks: &[OPERATOR, NAMED], ..row("floor", "peer-floor") },
    row("opscope, statistics only", "peer-opscope"),
    Row {
        variable: Some(("PEER_TRACE", "trace.opscope")),
        ..row("opscope, native trace", "peer-opscope")
    },
    Row {
        variable: Some(("PEER_TRACE", "trace.json")),
        ..row("opscope, JSON trace", "peer-opscope")
    },
    Row { idle_program: Some("peer-tracy-on-demand"), ..row("tracy-client", "peer-tracy") },
    row("fastrace", "peer-fastrace"),
    row("dial9", "peer-dial9"),
    Row { lacks: &[OPERATOR], ..row("hotpath", "peer-hotpath") },
    row("puffin", "peer-puffin"),
    Row { lacks: &[IDLE], ..row("measureme", "peer-measureme") },
    Row { spans: COMPARED_SPANS / 20, ..row("tracing-chrome", "peer-tracing-chrome") },
];

/// The profilers that can time only some calls. The first row is the work alone.
const SHORT_ROWS: [Row; 5] = [
    row("no span", "peer-floor"),
    row("opscope, every call timed", "peer-opscope"),
    Row {
        variable: Some(("PEER_OVERHEAD", "0.01")),
        ..row("opscope, a budget of 1%", "peer-opscope")
    },
    row("hotpath, every call timed", "peer-hotpath"),
    Row {
        variable: Some(("HOTPATH_TIME_SAMPLING_RATE", "0.01")),
        ..row("hotpath, 1% of calls timed", "peer-hotpath")
    },
];

/// What one process measured. A figure that is not known is NaN.
struct Run {
    thread_ns: f64,
    cpu_ns: f64,
    peak_mib: f64,
    lost: f64,
    /// For each span that was kept.
    bytes: f64,
}

/// Gives the folder of the programs.
fn build() -> PathBuf {
    let folder = std::env::current_exe().expect("our own path").with_file_name("");
    let cargo = |features: &str, programs: &[&str]| {
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        cargo
            .args(["build", "--release", "--workspace", "--features", features])
            .current_dir(env!("CARGO_MANIFEST_DIR"));
        cargo.args(programs.iter().flat_map(|program| ["--bin", program]));
        assert!(
            cargo
                .arg("--target-dir")
                .arg(folder.join(".."))
                .status()
                .expect("cargo runs")
                .success()
        );
    };
    cargo("every-feature,tracy-on-demand", &["peer-tracy"]);
    std::fs::copy(folder.join("peer-tracy"), folder.join("peer-tracy-on-demand"))
        .expect("the copy is made");
    cargo("every-feature", &ROWS.map(|row| row.program));
    folder
}

fn measure(programs: &Path, row: &Row, load: Load) -> Run {
    let (program, spans) = match load {
        IDLE => (row.idle_program.unwrap_or(row.program), IDLE_CALLS),
        _ => (row.program, row.spans),
    };
    let folder = tempfile::tempdir().expect("a temporary folder");
    let output = Command::new(programs.join(program))
        .args([load.0, &load.1.to_string(), &spans.to_string()])
        .arg(folder.path())
        .env("HOTPATH_METRICS_SERVER_OFF", "1")
        .envs(row.variable)
        .output()
        .expect("the program runs");
    assert!(output.status.success(), "{}: {}", row.name, String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8_lossy(&output.stdout);
    let figures = text.lines().last().unwrap_or_default().split(' ');
    let figures: Vec<f64> = figures.map(|figure| figure.parse().expect("a figure")).collect();
    let [thread_ns, cpu_ns, peak_mib, lost] = figures.try_into().expect("four figures");
    let files = folder.path().read_dir().expect("the folder").flatten();
    let bytes: u64 = files.map(|file| file.metadata().map_or(0, |file| file.len())).sum();
    let bytes = bytes as f64 / (spans as f64 - lost.max(0.0));
    // A report of statistics has no size for each span.
    Run { thread_ns, cpu_ns, peak_mib, lost, bytes: if bytes < 0.1 { f64::NAN } else { bytes } }
}

/// The runs of each row, by its index, under each load.
struct Results(Vec<((usize, Load), Vec<Run>)>);

impl Results {
    fn runs(&self, row: usize, load: Load) -> &[Run] {
        self.0.iter().find(|(case, _)| *case == (row, load)).map_or(&[], |(_, runs)| runs)
    }

    fn median(&self, row: usize, load: Load, figure: fn(&Run) -> f64) -> f64 {
        match self.runs(row, load) {
            [] => f64::NAN,
            runs => median(runs.iter().map(figure).collect()),
        }
    }

    /// The heading, figure and decimal places of each of a row's cells.
    fn cells(&self, row: usize, load: Load) -> Vec<(&'static str, f64, usize)> {
        let thread_ns = |row, load| self.median(row, load, |run| run.thread_ns);
        let mut cells = vec![
            ("On the thread, ns", thread_ns(row, load), 1),
            ("× floor", thread_ns(row, load) / thread_ns(0, PLAIN), 2),
        ];
        let mut runs = Vec::from_iter(self.runs(row, load));
        if load == PLAIN {
            cells.insert(0, ("Idle, ns", thread_ns(row, IDLE), 1));
            cells.push(("On two threads, ns", thread_ns(row, TWO_THREADS), 1));
            runs.extend(self.runs(row, TWO_THREADS));
        }
        cells.extend([
            ("All CPU, ns", self.median(row, load, |run| run.cpu_ns), 0),
            ("Peak MiB", self.median(row, load, |run| run.peak_mib), 0),
            ("Bytes a span", self.median(row, load, |run| run.bytes), 1),
            ("Lost", runs.iter().map(|run| run.lost).fold(f64::NAN, f64::max), 0),
        ]);
        cells
    }

    fn print_table(&self, title: &str, load: Load) {
        let headings = Vec::from_iter(self.cells(0, load).iter().map(|cell| cell.0));
        println!("\n{title}\n\n| | {} |", headings.join(" | "));
        println!("{}|", "|---".repeat(headings.len() + 1));
        for (index, row) in ROWS.iter().enumerate().skip(usize::from(load != PLAIN)) {
            let note = if load == NAMED && row.lacks.contains(&OPERATOR) {
                ", without the arguments".to_owned()
            } else if row.spans != COMPARED_SPANS {
                format!(", {} spans", cell(row.spans as f64, 0))
            } else {
                String::new()
            };
            let cells = self.cells(index, load).into_iter();
            let cells = Vec::from_iter(cells.map(|(_, figure, places)| cell(figure, places)));
            println!("| {}{note} | {} |", row.name, cells.join(" | "));
        }
    }
}

/// `runs` are those of each of `SHORT_ROWS`.
fn print_short_table(runs: &[Vec<Run>], floor_ns: f64) {
    let middle = |runs: &[Run], figure: fn(&Run) -> f64| median(runs.iter().map(figure).collect());
    let alone_ns = middle(&runs[0], |run| run.thread_ns);
    println!(
        "\nA short call\n\n| | On the thread, ns | Added, × floor | All CPU, ns | Peak MiB |\n|---|---|---|---|---|"
    );
    for (row, runs) in SHORT_ROWS.iter().zip(runs) {
        let ns = middle(runs, |run| run.thread_ns);
        let (cpu_ns, peak_mib) = (middle(runs, |run| run.cpu_ns), middle(runs, |run| run.peak_mib));
        let added = (ns - alone_ns) / floor_ns;
        println!("| {} | {ns:.1} | {added:.2} | {cpu_ns:.0} | {peak_mib:.0} |", row.name);
    }
}

/// A figure with commas between its thousands, or a dash.
fn cell(figure: f64, places: usize) -> String {
    if figure.is_nan() {
        return "–".to_owned();
    }
    let mut text = format!("{figure:.places$}");
    let whole = text.find('.').unwrap_or(text.len());
    (3..whole).step_by(3).for_each(|digits| text.insert(whole - digits, ','));
    text
}

fn main() {
    let rounds =
        std::env::args().nth(1).map_or(5, |rounds| rounds.parse().expect("a number of rounds"));
    let programs = build();
    if rounds == 0 {
        return;
    }
    let cases: Vec<(usize, Load)> = (0..ROWS.len())
        .flat_map(|row| [IDLE, PLAIN, TWO_THREADS, OPERATOR, NAMED].map(|load| (row, load)))
        .filter(|(row, load)| !ROWS[*row].lacks.contains(load))
        .collect();
    let mut runs =
        shuffled_rounds(rounds, cases.len() + SHORT_ROWS.len(), |case| match cases.get(case) {
            Some(&(row, load)) => measure(&programs, &ROWS[row], load),
            None => measure(&programs, &SHORT_ROWS[case - cases.len()], SHORT),
        });
    let short_runs = runs.split_off(cases.len());
    let results = Results(cases.into_iter().zip(runs).collect());
    println!(
        "A run has {} spans, and the second half is timed on the thread. All CPU adds the CPU outside \
         the spans, until the output is complete.\nLost is the most spans in any run; the rest are medians. Rounds: {rounds}.",
        cell(COMPARED_SPANS as f64, 0)
    );
    results.print_table("A plain span", PLAIN);
    results.print_table("With `flops` and three integer arguments", OPERATOR);
    results.print_table("The same, under one of 200 run-time names", NAMED);
    print_short_table(&short_runs, results.median(0, PLAIN, |run| run.thread_ns));
}
