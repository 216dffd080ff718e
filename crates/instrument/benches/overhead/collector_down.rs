//! The same requests in turn to three tracers, whose collectors answer, refuse and hang.

use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::routing::post;
use tailsight_instrument::Tracer;

use crate::{quantile, serve};

/// Long enough for an export to time out, and for another to run out of attempts.
const SECONDS: usize = 20;
const REQUESTS_A_SECOND: usize = 30_000;
const BURST: usize = 30;
/// Requests to one tracer in a row. With few, one would reuse the memory that another just freed.
const TURN: usize = 5000;
/// By then the buffers are full.
const SETTLED_SECOND: usize = 3;
/// Allows for noise.
const MAX_RATIO: f64 = 1.1;
const MAX_GROWTH_MB: f64 = 2.0;

pub fn run() -> Vec<String> {
    let loopback: SocketAddr = ([127, 0, 0, 1], 0).into();
    // Bound but not listening: it refuses, and no other program can take the port.
    let refusing = tokio::net::TcpSocket::new_v4().unwrap();
    refusing.bind(loopback).unwrap();
    let hanging = TcpListener::bind(loopback).unwrap();
    let addresses =
        [answering(loopback), refusing.local_addr().unwrap(), hanging.local_addr().unwrap()];
    let tracers = addresses.map(|address| {
        let builder = Tracer::builder("bench").endpoint(format!("http://{address}"));
        builder.on_error(|_| {}).build().unwrap()
    });

    // Filled, so that their pages are in memory before it is measured.
    let mut times = [(); 3].map(|()| vec![1.0; SECONDS * REQUESTS_A_SECOND / 3]);
    let (began, mut memory) = (Instant::now(), Vec::new());
    for nth in 0..SECONDS * REQUESTS_A_SECOND {
        if nth % BURST == 0 {
            let due = began + Duration::from_secs_f64(nth as f64 / REQUESTS_A_SECOND as f64);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        let (turn, start) = (nth / TURN, Instant::now());
        serve(&tracers[turn % 3]);
        times[turn % 3][turn / 3 * TURN + nth % TURN] = start.elapsed().as_secs_f64() * 1e6;
        if (nth + 1) % REQUESTS_A_SECOND == 0 {
            memory.extend(resident_mb());
        }
    }

    let mut missed = Vec::new();
    let figures = times.map(|mut times| [0.5, 0.99].map(|share| quantile(&mut times, share)));
    println!("\np50 us  p99 us  exported  dropped  the collector");
    for (which, state) in ["answers", "refuses", "hangs"].into_iter().enumerate() {
        let ([p50, p99], stats) = (figures[which], tracers[which].stats());
        println!("{p50:6.2}  {p99:6.2}  {:8}  {:7}  {state}", stats.exported, stats.dropped);
        assert_eq!((stats.exported > 0, stats.dropped > 0), (which == 0, which > 0));
        if p50 > MAX_RATIO * figures[0][0] || p99 > MAX_RATIO * figures[0][1] {
            missed.push(format!("requests are slower when the collector {state}"));
        }
    }
    match memory.get(SETTLED_SECOND - 1..).and_then(<[f64]>::split_first) {
        None => println!("Memory is measured on Linux only."),
        Some((settled, later)) => {
            let most = later.iter().copied().fold(0.0, f64::max);
            println!(
                "Resident: {settled:.1} MB after {SETTLED_SECOND} s, at most {most:.1} MB up to {SECONDS} s"
            );
            if most - settled > MAX_GROWTH_MB {
                missed.push("memory grows while the collector is down".to_owned());
            }
        }
    }
    missed
}

fn answering(address: SocketAddr) -> SocketAddr {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind(address)).unwrap();
    let address = listener.local_addr().unwrap();
    let app = Router::new().route("/v1/traces", post(async |_: Bytes| ()));
    std::thread::spawn(move || runtime.block_on(axum::serve(listener, app).into_future()));
    address
}

fn resident_mb() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(kib.trim().trim_end_matches(" kB").parse::<f64>().ok()? * 1024.0 / 1e6)
}
