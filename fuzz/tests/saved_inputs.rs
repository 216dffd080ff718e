//! The seeds, and each input that once showed a fault.

use std::fs;
use std::path::{Path, PathBuf};

use tailsight_fuzz::{Check, check_of};

fn saved_in(folder: &str) -> Vec<(Check, PathBuf)> {
    let list = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let of_parser = |parser: PathBuf| {
        let check = check_of(parser.file_name().unwrap().to_str().unwrap()).unwrap();
        list(parser).map(move |file| (check, file))
    };
    list(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).flat_map(of_parser).collect()
}

#[test]
fn each_seed_reaches_its_parser() {
    for (check, file) in saved_in("seeds") {
        assert!(check(&fs::read(&file).unwrap()), "{}", file.display());
    }
}

#[test]
fn no_fault_has_come_back() {
    let fails = |(check, file): &(Check, PathBuf)| {
        std::panic::catch_unwind(|| check(&fs::read(file).unwrap())).is_err()
    };
    let failed: Vec<_> = saved_in("faults").into_iter().filter(fails).map(|it| it.1).collect();
    assert!(failed.is_empty(), "{failed:?}");
}
