//! Threaded equals naive on random programs: nested, deferred and failing operators, with waits
//! among the pushes. Where nothing fails, both also equal a run with no engine at all.

use fastrand::Rng;
use opscope_engine::{Context, Engine, Op, Outcome, Var};

use crate::common::on_engine;

const VARIABLES: usize = 6;

#[derive(Clone)]
enum Step {
    Push(Plan),
    Get(usize),
    WaitAll,
}

/// An operator: it takes its steps, then mixes what it reads into what it writes.
#[derive(Clone)]
struct Plan {
    salt: u64,
    reads: Vec<usize>,
    writes: Vec<usize>,
    steps: Vec<Step>,
    mixes: bool,
    deferred: bool,
    fails: bool,
}

struct Generator {
    random: Rng,
    failures: bool,
}

impl Generator {
    fn steps(&mut self, count: usize, readable: &[usize], writable: &[usize]) -> Vec<Step> {
        let step = |_| match self.random.u8(..12) {
            0 => Step::WaitAll,
            1 if !readable.is_empty() => Step::Get(*self.random.choice(readable).unwrap()),
            _ => Step::Push(self.plan(count / 8, readable, writable)),
        };
        (0..count).map(step).collect()
    }

    fn plan(&mut self, most_steps: usize, readable: &[usize], writable: &[usize]) -> Plan {
        let mut some = |of: &[usize], most| -> Vec<_> {
            (0..self.random.usize(..=most))
                .filter_map(|_| self.random.choice(of).copied())
                .collect()
        };
        let (reads, writes) = (some(readable, 3), some(writable, 2));
        let count = if self.random.u8(..4) == 0 { most_steps } else { 0 };
        Plan {
            salt: self.random.u64(..),
            steps: self.steps(count, &[&reads[..], &writes].concat(), &writes),
            mixes: count == 0 || self.random.bool(),
            deferred: self.random.u8(..16) == 0,
            fails: self.failures && self.random.u8(..40) == 0,
            reads,
            writes,
        }
    }
}

/// Changes if any two updates swap.
fn mix(state: u64, value: u64) -> u64 {
    (state.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn without_engine(steps: &[Step], values: &mut [u64; VARIABLES]) {
    for step in steps {
        let Step::Push(plan) = step else { continue };
        without_engine(&plan.steps, values);
        if plan.mixes {
            let input = plan.reads.iter().fold(plan.salt, |state, &var| mix(state, values[var]));
            plan.writes.iter().for_each(|&var| values[var] = mix(values[var], input));
        }
    }
}

type Vars = [Var<u64>; VARIABLES];
type Seen = Result<u64, String>;

/// Gives what each wait saw.
fn take_steps(engine: &dyn Engine, steps: &[Step], vars: &Vars) -> Vec<Seen> {
    let wait = |step: &Step| match step {
        Step::Push(plan) => {
            push(engine, plan.clone(), vars.clone());
            None
        }
        Step::Get(var) => Some(vars[*var].get(engine)),
        Step::WaitAll => Some(engine.wait_all().map(|()| 0)),
    };
    steps.iter().filter_map(wait).map(|seen| seen.map_err(|error| error.to_string())).collect()
}

fn push(engine: &dyn Engine, plan: Plan, vars: Vars) {
    let op = Op::custom(plan.salt.to_string());
    let op = plan.reads.iter().fold(op, |op, &var| op.reads(&vars[var]));
    let op = plan.writes.iter().fold(op, |op, &var| op.writes(&vars[var]));
    engine.push(if plan.deferred {
        op.deferred(move |_, completion| {
            std::thread::spawn(move || completion.complete_with(|cx| body(cx, &plan, &vars)));
            Ok(())
        })
    } else {
        op.run(move |cx| body(cx, &plan, &vars))
    });
}

fn body(cx: &Context, plan: &Plan, vars: &Vars) -> Outcome {
    let handled = take_steps(cx, &plan.steps, vars).iter().filter(|seen| seen.is_err()).count();
    if plan.fails {
        return Err("as planned".into());
    }
    if plan.mixes {
        let mut input = plan.salt.wrapping_add(handled as u64);
        for &var in &plan.reads {
            input = mix(input, *cx.read(&vars[var])?);
        }
        for &var in &plan.writes {
            let mut value = cx.write(&vars[var])?;
            *value = mix(*value, input);
        }
    }
    Ok(())
}

#[test]
fn threaded_equals_naive_on_random_graphs() {
    let mut errors = 0;
    for seed in 0..120 {
        let failures = seed % 2 == 1;
        let all: Vec<_> = (0..VARIABLES).collect();
        let mut steps = Generator { random: Rng::with_seed(seed), failures }.steps(64, &all, &all);
        steps.push(Step::WaitAll);
        steps.extend(all.into_iter().map(Step::Get));
        let run = |workers| {
            let steps = steps.clone();
            on_engine(workers, move |engine| take_steps(engine, &steps, &Vars::default()))
        };

        let naive = run(0);
        for workers in [1, 2, 4] {
            assert_eq!(run(workers), naive, "seed {seed}, {workers} workers");
        }
        errors += naive.iter().filter(|seen| seen.is_err()).count();
        if !failures {
            let mut values = [0; VARIABLES];
            without_engine(&steps, &mut values);
            assert_eq!(naive[naive.len() - VARIABLES..], values.map(Ok), "seed {seed}");
        }
    }
    assert!(errors > 50, "the programs must reach the error paths, but raised {errors} errors");
}
