//! Hosts of the generated service, each exporting OTLP protobuf as an SDK does, in real time.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use prost::encoding::{WireType, encode_key, encode_varint, fixed64, uint64};

use crate::generate::{Service, Span, Value};

/// What one host of the generated service makes.
pub const SPANS_PER_HOST_SECOND: u64 = 1250;
/// An SDK's default.
const SPANS_PER_EXPORT: u64 = 512;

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
    let mut resource = Vec::new();
    attribute(1, &("service.name", Value::Text("embedder")), &mut resource);
    attribute(1, &("host.name", Value::Text(&format!("gpu-{host}"))), &mut resource);
    let mut scratch = Vec::new();
    while service.free_at < end {
        let (mut scope, mut spans, mut requests) = (Vec::with_capacity(96 << 10), 0, 0);
        while spans < SPANS_PER_EXPORT && service.free_at < end {
            service.serve_batch(&mut |span| {
                (spans, requests) = (spans + 1, requests + u64::from(span.parent.is_none()));
                encode(span, &mut scratch);
                field(2, &scratch, &mut scope);
                Ok(())
            })?;
        }
        let (mut resource_spans, mut body) = (Vec::new(), Vec::new());
        field(1, &resource, &mut resource_spans);
        field(2, &scope, &mut resource_spans);
        field(1, &resource_spans, &mut body);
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

fn encode(span: &Span, out: &mut Vec<u8>) {
    out.clear();
    field(1, &span.trace.to_be_bytes(), out);
    field(2, &span.id.to_be_bytes(), out);
    span.parent.iter().for_each(|parent| field(4, &parent.to_be_bytes(), out));
    field(5, span.name.as_bytes(), out);
    uint64::encode(6, if span.parent.is_some() { &1 } else { &2 }, out);
    fixed64::encode(7, &span.start, out);
    fixed64::encode(8, &span.end, out);
    span.attributes.iter().for_each(|pair| attribute(9, pair, out));
}

/// Keys and values are short, so that each length takes one byte.
fn attribute(number: u32, (key, value): &(&str, Value), out: &mut Vec<u8>) {
    let nested = |number, out: &mut Vec<u8>, content: &dyn Fn(&mut Vec<u8>)| {
        field(number, &[], out);
        let start = out.len();
        content(out);
        out[start - 1] = (out.len() - start) as u8;
    };
    nested(number, out, &|out| {
        field(1, key.as_bytes(), out);
        nested(2, out, &|out| match value {
            Value::Text(text) => field(1, text.as_bytes(), out),
            Value::Int(int) => uint64::encode(3, int, out),
        });
    });
}

fn field(number: u32, content: &[u8], out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(content.len() as u64, out);
    out.extend_from_slice(content);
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
