//! Hands libFuzzer's inputs to the parser that `PARSER` names. One program links once.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{Corpus, fuzz_target};
use tailsight_fuzz::Check;

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let name = std::env::var("PARSER").unwrap_or_default();
    tailsight_fuzz::check_of(&name).expect("set PARSER to the name of a folder in fuzz/seeds")
});

fuzz_target!(|bytes: &[u8]| -> Corpus { if CHECK(bytes) { Corpus::Keep } else { Corpus::Reject } });
