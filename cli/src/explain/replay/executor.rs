//! Lets a poll that had to wait for its thread run earlier than the polls before it.
//!
//! An executor runs whichever task is ready. In a backlog, a request's second poll comes after the first polls of requests
//! that arrived later. If a change clears the backlog, the thread is idle until those arrive, and the poll would have run
//! then. All times here are those of the replay, so with no change there is no such idle time.

use std::collections::VecDeque;

#[derive(Clone, Default)]
pub struct Executor {
    /// The stretches in which only the change has made the thread idle, in order.
    idle: VecDeque<(f64, f64)>,
    /// While a poll runs in the first of those: when the thread's other work ends.
    others_end: Option<f64>,
}

impl Executor {
    /// When a poll starts that is `ready` then, given when the previous poll on its thread ended. `slack` is for how
    /// long the thread was idle before it in the recording.
    pub fn start(&mut self, previous_end: f64, ready: f64, slack: f64) -> f64 {
        let free = match self.others_end.take() {
            Some(others_end) => others_end + self.fill_until(previous_end),
            None => previous_end,
        };
        // Polls are ready roughly in their order, so later ones could not use these either.
        while self.idle.pop_front_if(|&mut (_, to)| to <= ready && ready <= free).is_some() {}
        if ready > free + slack {
            self.idle.push_back((free + slack, ready));
        } else if let Some(&(from, _)) = self.idle.front().filter(|_| ready <= free) {
            self.others_end = Some(free);
            return ready.max(from);
        }
        ready.max(free)
    }

    /// Uses the idle time up to a poll's end. Returns how much of the poll found no room, and so delays the other work.
    fn fill_until(&mut self, mut end: f64) -> f64 {
        while let Some((_, to)) = self.idle.pop_front() {
            if end < to {
                self.idle.push_front((end, to));
                return 0.0;
            }
            match self.idle.front() {
                Some(&(from, _)) => end = from + (end - to),
                None => return end - to,
            }
        }
        0.0
    }

    /// For a poll that did not wait for its thread, and so starts whenever it is ready.
    pub fn forget_overtaking(&mut self) {
        self.others_end = None;
    }
}
