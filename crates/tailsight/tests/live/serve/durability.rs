//! Kills, a full disk, overload, and stores of other versions.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use super::served::*;
use crate::support::spans::{Span, otlp, pipeline};
use crate::support::*;

const FIXTURE: &str = "crates/tailsight/tests/fixtures/store-v1";
const REQUESTS_PER_EXPORT: u64 = 5;

/// Ten exports share a second.
fn nth_export(nth: u64) -> String {
    let request = |trace: u64| {
        let spans = pipeline("embed", &[("tokenize", 1.0), ("forward", 9.0)]);
        placed(spans, trace + 1, (trace * 100_000 / REQUESTS_PER_EXPORT) as i64)
    };
    let traces = nth * REQUESTS_PER_EXPORT..(nth + 1) * REQUESTS_PER_EXPORT;
    export(&otlp(&traces.flat_map(request).collect::<Vec<Span>>()))
}

#[track_caller]
fn assert_has_exports(served: &mut Served, exports: u64) {
    let requests = exports * REQUESTS_PER_EXPORT;
    let report = analyze(&[&served.store]);
    assert_eq!([&report["input"]["requests"], &report["input"]["spans"]], [requests, 3 * requests]);
    assert_eq!(repairs(&report), [""; 0]);
    served.wait_for_requests(DAY, requests as usize);
}

#[test]
fn no_acknowledged_span_is_lost_or_counted_twice_over_fifty_kills() {
    const SENDERS: u64 = 3;
    let (folder, mut dice) = (Folder::with(&[]), Xoshiro256PlusPlus::seed_from_u64(1));
    let store = folder.path("store");
    // As an exporter does, each sends again what was not acknowledged, and nothing else.
    let mut next: Vec<u64> = (0..SENDERS).collect();
    for kill in 0..50 {
        let mut served = Served::on(&store, &[]);
        let send = |address: &str, next: &mut u64| {
            let is_kept = |reply: String| reply.starts_with("HTTP/1.1 200");
            while exchange(address, EXPORT_HEAD, &nth_export(*next)).is_ok_and(is_kept) {
                *next += SENDERS;
            }
        };
        let address = served.address.clone();
        std::thread::scope(|scope| {
            next.iter_mut().for_each(|next| drop(scope.spawn(|| send(&address, next))));
            served.wait_for("status", |status| status["spans_stored"].as_u64() > Some(0));
            // Some live long enough to be killed while they digest.
            let life_ms = if kill % 16 == 8 { 1400..1800 } else { 0..60 };
            std::thread::sleep(Duration::from_millis(dice.random_range(life_ms)));
            assert_eq!(served.process.stop(Signal::KILL).code, None);
        });
    }
    let mut served = Served::on(&store, &[]);
    let end = next.iter().max().unwrap() + 1;
    for nth in next.into_iter().flat_map(|first| (first..end).step_by(SENDERS as usize)) {
        assert_eq!(served.post(nth_export(nth)).status, 200);
    }
    assert!(end > 50);
    assert_has_exports(&mut served, end);
}

/// With the path of a file on its disk of 16 MiB.
fn on_small_disk(folder: &Folder, flags: &[&str]) -> (Served, String) {
    let mount = r#"mount -t tmpfs -o size=16m disk "$0" && echo "pid $$" >&2 && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", mount, &folder.path("")]);
    let served =
        Served::by(command.arg(env!("CARGO_BIN_EXE_tailsight")), &folder.path("store"), flags);
    let pid = served.process.stderr().split_whitespace().nth(1).unwrap().to_owned();
    (served, format!("/proc/{pid}/root{}", folder.path("filler")))
}

#[test]
#[ignore = "needs Linux's user namespaces, for a small disk"]
fn a_store_that_fills_its_own_disk_drops_its_oldest_spans() {
    let (folder, mut dice) = (Folder::with(&[]), Xoshiro256PlusPlus::seed_from_u64(1));
    let (mut served, _) = on_small_disk(&folder, &[]);
    let (url, mut sent) = (format!("{}/v1/traces", served.url), 0);
    let mut send = || {
        let bulky = |it: Span| {
            (0..100).fold(it, |it, nth| it.with(&format!("n{nth}"), dice.random::<f64>()))
        };
        sent += 100;
        let spans = (sent..sent + 100)
            .flat_map(|it| placed(pipeline("embed", &[]), it, it as i64 * 10_000));
        crate::client::post(&url, &[JSON], export(&otlp(&Vec::from_iter(spans.map(bulky))))).status
    };
    served.process.wait_until(|_| send() == 503);
    served.process.wait_until(|_| {
        std::thread::sleep(Duration::from_millis(500));
        (0..5).all(|_| send() == 200)
    });
}

#[test]
#[ignore = "needs Linux's user namespaces, for a small disk"]
fn a_full_disk_gives_retryable_errors_and_then_recovers() {
    let folder = Folder::with(&[]);
    let (mut served, filler) = on_small_disk(&folder, &[]);
    assert_eq!(served.post(nth_export(0)).status, 200);
    let fill = || {
        let mut file = fs::File::options().append(true).create(true).open(&filler).unwrap();
        assert_eq!(
            file.write_all(&vec![0; 17 << 20]).unwrap_err().kind(),
            std::io::ErrorKind::StorageFull
        );
    };

    // The first failures free the store's reserve, and the room that SQLite's log holds.
    let is_refused =
        |&nth: &u64| (0..3).all(|_| (fill(), served.post(nth_export(nth)).status != 200).1);
    let refused = (1..200).find(is_refused).unwrap();
    let reply = served.post(nth_export(refused));
    assert_eq!((reply.status, reply.header("retry-after")), (503, "1"));
    assert_eq!(served.api("analyze")["input"]["requests"], refused * REQUESTS_PER_EXPORT);
    assert_contains(&served.process.stderr(), "disk is full");
    assert_eq!(served.get("/healthz").status, 503);

    fs::remove_file(&filler).unwrap();
    (refused..refused + 20).for_each(|nth| assert_eq!(served.post(nth_export(nth)).status, 200));
    served.store = served.url.clone();
    let probe = format!("{}/healthz", served.url);
    served.process.wait_until(|_| crate::client::get(&probe).unwrap().status == 200);
    assert_has_exports(&mut served, refused + 20);
}

#[test]
fn an_overloaded_server_asks_senders_to_come_back() {
    let mut served = Served::start(&[]);
    // Between them they hold nearly all the room for bodies, and never finish.
    let stall = |_| {
        let mut socket = TcpStream::connect(&served.address).unwrap();
        write!(socket, "{EXPORT_HEAD}\r\ncontent-length: {}\r\n\r\n", 50 << 20).unwrap();
        socket.write_all(&vec![b' '; 47 << 20]).unwrap();
        socket
    };
    let stalled = [(); 2].map(stall);
    let (url, large) = (format!("{}/v1/traces", served.url), nth_export(0) + &" ".repeat(3 << 20));
    let post = || crate::client::post(&url, &[JSON], large.clone());
    // The last bytes of the stalled ones may still be on their way.
    std::thread::sleep(Duration::from_secs(1));
    served.process.wait_until(|_| post().status == 429);
    assert_eq!(post().header("retry-after"), "1");

    drop(stalled);
    served.process.wait_until(|_| post().status == 200);
    assert_has_exports(&mut served, 1);
}

fn contents(folder: &str) -> Vec<(Vec<u8>, String)> {
    entries(folder).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect()
}

fn serve_error(store: &str) -> String {
    tailsight(&["serve", "--store", store, "--listen", "127.0.0.1:0"]).error()
}

#[test]
fn a_newer_or_foreign_store_is_refused_untouched() {
    let mut newer = fs::read(repository().join(FIXTURE).join("tailsight.db")).unwrap();
    // SQLite's user_version.
    newer[63] += 1;
    for (bytes, words) in
        [(&newer[..], "version 2 of the format"), (b"notes", "not a Tailsight store")]
    {
        let folder = Folder::with(&[("tailsight.db", bytes)]);
        let (store, before) = (folder.path(""), contents(&folder.path("")));
        assert_contains(&serve_error(&store), words);
        assert_contains(&tailsight(&["analyze", &store]).error(), words);
        assert!(contents(&store) == before);
    }
    assert_contains(&serve_error(&Served::start(&[]).store), "another tailsight serve is using");
}

/// The fixture is never made again: it stands for the stores that users have. Its first minute is
/// thinned, and its second whole.
#[test]
fn a_store_of_version_1_is_read_and_written() {
    let fixture = fs::read(repository().join(FIXTURE).join("tailsight.db")).unwrap();
    let folder = Folder::with(&[("tailsight.db", &fixture)]);
    let store = folder.path("");
    let minute = |from, to| analyze(&[&store, "--from", from, "--to", to])["groups"][0].clone();
    let thinned = minute("2026-01-01T01:00:00Z", "2026-01-01T01:01:00Z");
    let whole = minute("2026-01-01T01:02:00Z", "2026-01-01T01:03:00Z");
    assert_eq!([&thinned["estimated_requests"], &whole["estimated_requests"]], [3000.0, 100.0]);
    assert!(number(&thinned["requests"]) < 2000.0);
    for group in [thinned, whole] {
        assert_eq!(
            (names(&group["stages"])[0], number(&group["latency_ms"]["max"])),
            ("tokenize", 99.0)
        );
    }
    let metrics = tailsight(&["metrics", &store, "--json"]).json();
    assert_close(&named(&metrics["series"][0]["stages"], "queue")["mean_ms"], 3.0, 1e-9);

    let served = Served::on(&store, &[]);
    assert_eq!(served.post(nth_export(0)).status, 200);
    let first_hour = served.api("analyze?from=2026-01-01T00:00:00Z&to=2026-01-01T00:30:00Z");
    assert_eq!(first_hour["input"]["requests"], REQUESTS_PER_EXPORT);
}
