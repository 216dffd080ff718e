//! Hosts of the generated service, each exporting OTLP protobuf as an SDK does, in real time.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};

use crate::generate::{ProtobufExport, SPANS_PER_EXPORT, Service};

/// What one host of the generated service makes.
pub const SPANS_PER_HOST_SECOND: u64 = 1250;

#[derive(Default)]
pub struct Tally {
    pub spans: AtomicU64,
    pub requests: AtomicU64,
    pub retries: AtomicU64,
    /// From when an export was due to when it was acknowledged.
    pub longest_delay_ns: AtomicU64,
}

pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

/// Has a connection of its own, and sends all that the host serves from `start` to `end`.
pub fn run_host(address: &str, host: u64, [start, end]: [u64; 2], tally: &Tally) -> Result<()> {
    let (mut connection, mut service) = (Connection::open(address)?, Service::new(start, host));
    let mut export = ProtobufExport::new(&format!("gpu-{host}"));
    while service.free_at < end {
        let (mut spans, mut requests) = (0, 0);
        while spans < SPANS_PER_EXPORT && service.free_at < end {
            service.serve_batch(&mut |span| {
                (spans, requests) = (spans + 1, requests + u64::from(span.parent.is_none()));
                export.add(span);
                Ok(())
            })?;
        }
        let body = export.take();
        std::thread::sleep(Duration::from_nanos(service.free_at.saturating_sub(now())));
        loop {
            match connection.ask("POST /v1/traces", &body)? {
                (200, _) => break,
                (429 | 503, _) if now() < end => std::thread::sleep(Duration::from_secs(1)),
                (status, _) => bail!("an export was answered with {status}"),
            }
            tally.retries.fetch_add(1, Ordering::Relaxed);
        }
        tally.spans.fetch_add(spans, Ordering::Relaxed);
        tally.requests.fetch_add(requests, Ordering::Relaxed);
        tally.longest_delay_ns.fetch_max(now().saturating_sub(service.free_at), Ordering::Relaxed);
    }
    Ok(())
}

/// Just enough HTTP/1.1 for the server's replies, which all state their length.
pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn open(address: &str) -> Result<Connection> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(Connection(BufReader::new(socket)))
    }

    pub fn ask(&mut self, line: &str, body: &[u8]) -> Result<(u16, Vec<u8>)> {
        let head = format!(
            "{line} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/x-protobuf\r\n\
             content-length: {}\r\n\r\n",
            body.len()
        );
        self.0.get_mut().write_all(&[head.as_bytes(), body].concat())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && self.0.read_line(&mut head)? > 0 {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.context("the server hung up")?.parse()?];
        self.0.read_exact(&mut body)?;
        Ok((head[9..12].parse()?, body))
    }
}
