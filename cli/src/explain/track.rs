//! Adds the critical path to a timeline, as a track of its own.

use anyhow::Result;
use serde_json::json;

use super::causes::Causes;
use super::execution::Execution;
use super::graph::Graph;
use super::path::walk_whole;
use super::walk::{ChargedTo, Steps};
use crate::read::json::Micros;
use crate::read::tools::CRITICAL_PATH;
use crate::read::{Options, Purpose};
use crate::trace::Inputs;

/// The made-up process that holds the tracks. No system gives an id so large.
const PID: u32 = i32::MAX as u32;

/// Each process's critical path.
pub struct CriticalPaths(Vec<Path>);

struct Path {
    graph: Graph,
    /// The path's stretches, from the last to the first.
    stretches: Stretches,
}

#[derive(Default)]
struct Stretches(Vec<(ChargedTo, i64, i64)>);

impl Steps for Stretches {
    fn charge(&mut self, holder: ChargedTo, from: i64, to: i64) {
        match self.0.last_mut() {
            Some((later, start, _)) if *later == holder => *start = from,
            _ => self.0.push((holder, from, to)),
        }
    }
}

impl CriticalPaths {
    pub fn of(inputs: &Inputs<'_>) -> Result<Self> {
        let options = Options { keeps_exact_names: true, ..Options::new(Purpose::Explanation) };
        let mut trace = inputs.trace(&inputs.groups, &options, false)?;
        let walk = |execution| {
            let graph = Graph::new(execution);
            let mut stretches = Stretches::default();
            walk_whole(&Causes::new(&graph), &mut stretches);
            Path { graph, stretches }
        };
        Ok(Self(Execution::split(&mut trace)?.into_iter().map(walk).collect()))
    }

    /// Gives a Chrome event for each stretch of each path.
    pub fn for_each_event(&self, visit: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        let mut name = |what: &str, tid: u32, name: &str| {
            let event =
                json!({"name": what, "ph": "M", "pid": PID, "tid": tid, "args": {"name": name}});
            visit(&event.to_string())
        };
        name("process_name", 0, "Critical path")?;
        let tracks = self.0.iter().zip((1..PID).rev());
        for (Path { graph, .. }, tid) in tracks.clone() {
            let whose = graph.rank.map(|it| format!("rank {it}")).or(graph.process.clone());
            name("thread_name", tid, whose.as_deref().unwrap_or("critical path"))?;
        }
        for (Path { graph, stretches }, tid) in tracks {
            for &(holder, from, to) in stretches.0.iter().rev() {
                let (name, args) = match holder {
                    ChargedTo::Gap(gap) => (gap.name(), json!({})),
                    ChargedTo::Running(span) | ChargedTo::Waiting(span) => {
                        let track = graph.tracks.get(graph.span(span).track as usize);
                        let is_waiting = matches!(holder, ChargedTo::Waiting(_));
                        let args = json!({"on": track.map(|it| &it.name), "waiting": is_waiting});
                        (&*graph.operator(span).name, args)
                    }
                };
                let (name, ts, dur) = (json!(name), Micros(from), Micros(to.saturating_sub(from)));
                let event = format!(
                    r#"{{"name":{name},"cat":"{CRITICAL_PATH}","ph":"X","pid":{PID},"tid":{tid},"ts":{ts},"dur":{dur},"args":{args}}}"#
                );
                visit(&event)?;
            }
        }
        Ok(())
    }
}
