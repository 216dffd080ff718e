//! The buffer, the file, and settings that cannot be used.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, Sender};

use tailsight_instrument::{Builder, Tracer};

use crate::support::*;

fn reporting(builder: Builder) -> (Tracer, Receiver<String>) {
    let (report, reports) = mpsc::channel();
    (builder.on_error(move |error| drop(report.send(error.to_string()))).build().unwrap(), reports)
}

/// Says when it is written to, and hangs until the other end of `release` is dropped.
struct Stuck {
    entered: Sender<()>,
    release: Receiver<()>,
}

impl Write for Stuck {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = (self.entered.send(()), self.release.recv());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_stuck_export_holds_up_no_request_and_every_drop_is_counted() {
    let ((entered, has_entered), (hold, release)) = (mpsc::channel(), mpsc::channel());
    let writer = Stuck { entered, release };
    let (tracer, reports) = reporting(Tracer::builder("test").writer(writer).buffer_spans(101));
    tracer.request("first").end();
    has_entered.recv_timeout(PATIENCE).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..250).for_each(|_| tracer.request("embed").stage("forward").end()));
        }
    });
    let stats = tracer.stats();
    assert_eq!((stats.requests, stats.pending, stats.dropped, stats.exported), (1001, 51, 950, 0));
    assert!(!tracer.flush(ms(1)));

    drop(hold);
    assert!(tracer.flush(PATIENCE));
    assert_eq!((tracer.stats().exported, tracer.stats().pending), (51, 0));
    let reports = Vec::from_iter(reports.try_iter());
    assert!(
        reports.len() == 1 && reports[0].starts_with("950 requests did not fit"),
        "{reports:?}"
    );
}

#[test]
fn a_full_disk_is_counted_and_reported_once() {
    let full = io::Cursor::new([0; 10]);
    let (tracer, reports) = reporting(Tracer::builder("test").writer(full));
    for _ in 0..3 {
        tracer.request("embed").end();
        tracer.flush(PATIENCE);
    }
    assert_eq!((tracer.stats().dropped, reports.try_iter().count()), (3, 1));
}

struct PanicsOnce(bool);

impl Write for PanicsOnce {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        assert!(std::mem::replace(&mut self.0, true), "as the test asked");
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn the_export_outlives_a_panic_in_the_writer_and_in_the_report() {
    let builder = Tracer::builder("test").writer(PanicsOnce(false));
    let tracer = builder.on_error(|_| panic!("as the test asked")).build().unwrap();
    for _ in 0..2 {
        tracer.request("embed").end();
        tracer.flush(PATIENCE);
    }
    assert_eq!((tracer.stats().dropped, tracer.stats().exported), (1, 1));
}

#[test]
fn dropping_the_tracer_appends_what_is_pending_after_a_torn_line() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/traces.jsonl");
    let run = |name: &'static str| {
        Tracer::builder("test").file(&path).build().unwrap().request(name).end();
        std::fs::read_to_string(&path).unwrap()
    };
    let first = run("first");
    std::fs::write(&path, &first[..50]).unwrap();
    let both = run("second");
    let (torn, second) = both.split_once('\n').unwrap();
    assert_eq!((torn, Spans::parse(second).paths()), (&first[..50], vec!["second".to_owned()]));
}

#[test]
fn bad_settings_are_refused_with_a_remedy_and_without_secrets() {
    let folder = tempfile::tempdir().unwrap();
    let builder = || Tracer::builder("test").writer(io::sink());
    let cases = [
        (builder().file(folder.path()), "Name a file that is writable"),
        (builder().keep_one_in(0), "20 keeps 5%"),
        (builder().buffer_spans(0), "1 or more"),
        (builder().endpoint("localhost:4318?key=secret"), "such as http://localhost:4318"),
        (builder().endpoint("http://user:secret@localhost:port"), "such as http://"),
        (builder().endpoint("grpc://localhost:4317"), "such as http://"),
        (builder().endpoint("http://localhost").header("key", "secret\n"), "a line break"),
    ];
    for (builder, remedy) in cases {
        let text = format!("{builder:?}") + &builder.build().unwrap_err().to_string();
        assert!(text.contains(remedy) && !text.contains("secret"), "{text}");
    }
}

#[test]
fn requests_that_hang_until_the_end_are_recorded_as_cancelled() {
    for is_dropped in [true, false] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let tracer = Tracer::builder("test").file(file.path()).build().unwrap();
        let (hung, answered) = (tracer.request("hung"), tracer.request("answered"));
        let _stages = [hung.stage("forward"), answered.stage("audit")];
        answered.end();
        if is_dropped {
            drop(tracer);
        } else {
            assert!(tracer.shutdown(PATIENCE));
        }
        let spans = Spans::parse(&std::fs::read_to_string(file.path()).unwrap());
        assert_eq!(
            [spans.one("hung").error(), spans.one("answered").error()],
            [Some("cancelled"), None]
        );
        assert!(spans.one("forward").is_cancelled() && spans.one("audit").is_cancelled());
    }
}
