//! Verdicts on the sampled rows that a few bad rows do not sway.

/// Whether there is a test, and nine in ten of them pass.
pub(super) fn nearly_all(tests: impl Iterator<Item = bool>) -> bool {
    let (n_passed, n_tests) = tally(tests);
    n_tests > 0 && 10 * n_passed >= 9 * n_tests
}

pub(super) fn most(tests: impl Iterator<Item = bool>) -> bool {
    let (n_passed, n_tests) = tally(tests);
    2 * n_passed > n_tests
}

fn tally(tests: impl Iterator<Item = bool>) -> (usize, usize) {
    tests.fold((0, 0), |(n_passed, n_tests), passed| (n_passed + usize::from(passed), n_tests + 1))
}
