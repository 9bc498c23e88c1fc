//! The frames' sequence lock, checked by loom over every interleaving.

use std::sync::atomic::Ordering::{self, Relaxed};

use loom::sync::Arc;
use loom::sync::atomic::{AtomicU64, fence};
use opscope_format::live::frames::{self, FRAME_WORDS, LINES, PATH, START, TOKEN, Word};
use opscope_format::record::Thread;

struct Watched(AtomicU64);

impl Word for Watched {
    fn load(&self, order: Ordering) -> u64 {
        self.0.load(order)
    }

    fn store(&self, value: u64, order: Ordering) {
        self.0.store(value, order);
    }

    fn fence(order: Ordering) {
        fence(order);
    }
}

/// Call `n` has path `n` and begins at tick `10 * n`, so a frame that mixes two calls shows.
#[test]
fn a_reader_never_sees_parts_of_two_calls_in_one_frame() {
    loom::model(|| {
        let words =
            Arc::new(Vec::from_iter((0..2 * FRAME_WORDS).map(|_| Watched(AtomicU64::new(0)))));
        let shared = Arc::clone(&words);
        let writer = loom::thread::spawn(move || {
            let frame = &shared[FRAME_WORDS..];
            for call in 1..=2 {
                frames::vacate(&frame[TOKEN]);
                [(PATH, call << 32), (LINES, call << 32), (START, 10 * call)]
                    .into_iter()
                    .for_each(|(word, value)| frame[word].store(value, Relaxed));
                frames::occupy(&frame[TOKEN], call);
            }
        });
        for open in frames::read(&words, FRAME_WORDS as u64, Thread::NONE) {
            assert!(open.path > 0 && open.start == 10 * u64::from(open.path));
        }
        writer.join().unwrap();
        assert_eq!(
            Vec::from_iter(
                frames::read(&words, FRAME_WORDS as u64, Thread::NONE).map(|it| it.path)
            ),
            [2]
        );
    });
}
