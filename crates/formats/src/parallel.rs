//! An ordered parallel map over a stream, with a bounded number of items in flight.

use std::num::NonZero;
use std::sync::{Condvar, LazyLock, Mutex};
use std::thread;

/// Reading is serial, so beyond this more threads only hold more chunks in memory.
const MAX_THREADS: usize = 8;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS));

/// Maps `items` on several threads and folds the results in their original order.
///
/// Each thread takes an item, maps it and waits for its turn to fold, so no thread is set aside
/// for reading, and at most one result a thread is held.
pub(crate) fn map_in_order<I: Send, T>(
    mut items: impl Iterator<Item = I> + Send,
    map: impl Fn(I) -> T + Sync,
    mut fold: impl FnMut(T) + Send,
) {
    let first_two: Vec<I> = items.by_ref().take(2).collect();
    if first_two.len() < 2 {
        return first_two.into_iter().for_each(|item| fold(map(item)));
    }
    let queue = Mutex::new(first_two.into_iter().chain(items).fuse().enumerate());
    let folder = Mutex::new((0, fold));
    let turn_ended = Condvar::new();
    let work = || {
        while let Some((position, item)) = queue.lock().ok().and_then(|mut queue| queue.next()) {
            // A panic must not leave the other threads waiting for this turn.
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| map(item)));
            let _wake_the_others = NotifyOnDrop(&turn_ended);
            let turn = folder.lock().and_then(|state| {
                turn_ended.wait_while(state, |(next_position, _)| *next_position != position)
            });
            let Ok(mut state) = turn else { return };
            (state.1)(result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            state.0 += 1;
        }
    };
    thread::scope(|scope| {
        for _ in 1..*THREADS {
            scope.spawn(work);
        }
        work();
    });
}

struct NotifyOnDrop<'a>(&'a Condvar);

impl Drop for NotifyOnDrop<'_> {
    fn drop(&mut self) {
        self.0.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_are_folded_in_order() {
        let mut folded = Vec::new();
        map_in_order(0..1000, |item| item * 2, |result| folded.push(result));
        assert_eq!(folded, (0..1000).map(|item| item * 2).collect::<Vec<_>>());
    }

    #[test]
    #[should_panic]
    fn a_panic_in_one_thread_ends_the_call() {
        map_in_order(0..100, |item| assert_ne!(item, 3), drop);
    }
}
