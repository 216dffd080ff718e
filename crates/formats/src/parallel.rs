//! An ordered parallel map over a stream, with a bounded number of items in flight.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::thread;

/// Reading is serial, so beyond this more threads only hold more chunks in memory.
const MAX_THREADS: usize = 8;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS));

/// Maps `items` on several threads and folds the results in their original order.
///
/// Each thread takes an item, maps it, and folds whatever is due unless another is folding. So no
/// thread is set aside for reading, and at most three results a thread are held.
pub(crate) fn map_in_order<I: Send, T: Send>(
    mut items: impl Iterator<Item = I> + Send,
    map: impl Fn(I) -> T + Sync,
    mut fold: impl FnMut(T) + Send,
) {
    let first_two: Vec<I> = items.by_ref().take(2).collect();
    if first_two.len() < 2 {
        return first_two.into_iter().for_each(|item| fold(map(item)));
    }
    let queue = Mutex::new(first_two.into_iter().chain(items).fuse().enumerate());
    let (fold, moved_on) = (Mutex::new(fold), Condvar::new());
    let line = Mutex::new(Line { due: 0, waiting: BTreeMap::new(), is_broken: false });
    let work = || -> Option<()> {
        let _wake_the_others = BreakOnPanic(&line, &moved_on);
        loop {
            let (position, item) = queue.lock().ok()?.next()?;
            let result = map(item);
            let mut held = line.lock().ok()?;
            held.waiting.insert(position, result);
            // `due` moves on only once its result is folded, so one thread folds at a time.
            while let Some(result) = held.take_due() {
                drop(held);
                (fold.lock().ok()?)(result);
                held = line.lock().ok()?;
                held.due += 1;
                moved_on.notify_all();
            }
            let is_ahead = |it: &mut Line<T>| !it.is_broken && position >= it.due + 2 * *THREADS;
            moved_on.wait_while(held, is_ahead).ok().filter(|line| !line.is_broken).map(drop)?;
        }
    };
    thread::scope(|scope| {
        for _ in 1..*THREADS {
            scope.spawn(work);
        }
        work();
    });
}

/// The results that are not folded yet.
struct Line<T> {
    due: usize,
    waiting: BTreeMap<usize, T>,
    is_broken: bool,
}

impl<T> Line<T> {
    fn take_due(&mut self) -> Option<T> {
        self.waiting.remove(&self.due)
    }
}

/// A panic must not leave the other threads waiting for its result.
struct BreakOnPanic<'a, T>(&'a Mutex<Line<T>>, &'a Condvar);

impl<T> Drop for BreakOnPanic<'_, T> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.lock().unwrap_or_else(PoisonError::into_inner).is_broken = true;
            self.1.notify_all();
        }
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
