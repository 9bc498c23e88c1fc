//! Lets a poll that had to wait for its thread run earlier than the polls before it.
//!
//! An executor runs whichever task is ready. In a backlog, a request's second poll comes after the first polls of requests
//! that arrived later. If a change clears the backlog, the thread is idle until those arrive, and the poll would have run
//! then. All times here are those of the replay, so with no change there is no such idle time.

use std::collections::BTreeMap;

#[derive(Clone, Default)]
pub struct Executor {
    /// The stretches in which only the change has made the thread idle: each one's start, by its end.
    idle: BTreeMap<i64, i64>,
    /// While a poll runs in such a stretch: when it started, and when the thread's other work ends.
    overtaking: Option<(i64, i64)>,
}

impl Executor {
    /// When a poll starts that is `ready` then, given when the previous poll on its thread ended. `slack` is for how
    /// long the thread was idle before it in the recording.
    pub fn start(&mut self, previous_end: i64, ready: i64, slack: i64) -> i64 {
        let free = match self.overtaking.take() {
            Some((start, others_end)) => others_end.saturating_add(self.fill(start, previous_end)),
            None => previous_end,
        };
        if ready > free.saturating_add(slack) {
            self.idle.insert(ready, free.saturating_add(slack));
        } else if let Some((_, from)) = self.idle_after(ready).filter(|_| ready <= free) {
            self.overtaking = Some((ready.max(from), free));
            return ready.max(from);
        }
        ready.max(free)
    }

    /// The first idle stretch that ends after `time`: its end and its start.
    fn idle_after(&self, time: i64) -> Option<(i64, i64)> {
        self.idle.range(time.saturating_add(1)..).next().map(|(&to, &from)| (to, from))
    }

    /// Takes a poll's time out of the idle time. Returns how much of it found no room, and so delays the other work.
    fn fill(&mut self, start: i64, end: i64) -> i64 {
        let mut left = end.saturating_sub(start).max(0);
        while let Some((to, from)) = self.idle_after(start).filter(|_| left > 0) {
            self.idle.remove(&to);
            if from < start {
                self.idle.insert(start, from);
            }
            let used_until = from.max(start).saturating_add(left);
            if used_until < to {
                self.idle.insert(to, used_until);
            }
            left = used_until.saturating_sub(to).max(0);
        }
        left
    }

    /// For a poll that did not wait for its thread, and so starts whenever it is ready.
    pub fn forget_overtaking(&mut self) {
        self.overtaking = None;
    }
}
