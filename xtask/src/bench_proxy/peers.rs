//! The clients and their server, on one thread that never sleeps. They then cost less than any
//! proxy between them, and add no wake-up of their own to a time.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::bench_load::server::{streamed_reply, whole_reply};

const CONNECTIONS: usize = 32;
const GAP: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(20);
const RULE: &str = "Answer in one short sentence, and never promise a delivery date. ";
const STREAMED: &[u8] = b"\"stream\":true}";
const WHOLE: &[u8] = b"\"stream\":false}";

pub(super) struct Peers {
    listener: TcpListener,
    served: Vec<Socket>,
    /// Those that were asked for a stream, and have had its head.
    streams: Vec<Socket>,
    whole: Vec<u8>,
    /// A stream's head, a token, and its end.
    stream: Vec<String>,
    /// Up to the part that differs, for a whole reply and for a stream.
    requests: [Vec<u8>; 2],
    serial: u64,
}

struct Socket {
    stream: TcpStream,
    buffer: Vec<u8>,
    len: usize,
}

impl Socket {
    fn new(stream: TcpStream) -> Result<Socket> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Socket { stream, buffer: vec![0; 4096], len: 0 })
    }

    /// The one of `ends` that the bytes so far end with, which are then forgotten.
    fn poll(&mut self, ends: &[&[u8]]) -> Result<Option<usize>> {
        self.len += match self.stream.read(&mut self.buffer[self.len..]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            Ok(0) => bail!("it closed after {}", String::from_utf8_lossy(&self.buffer[..self.len])),
            read => read?,
        };
        let end = ends.iter().position(|end| self.buffer[..self.len].ends_with(end));
        Ok(end.inspect(|_| self.len = 0))
    }
}

impl Peers {
    pub(super) fn new(files: u64) -> Result<Peers> {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.current.max(Some(files)), ..limit })?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        // A chat of 1 kB, whose system prompt is always the same.
        let start = format!(
            r#"{{"model":"bench","messages":[{{"role":"system","content":"{}"}},{{"role":"user","content":"Order "#,
            RULE.repeat(14)
        );
        let requests = [false, true].map(|is_streamed| {
            let length = start.len() + request_end(0, is_streamed).len();
            let head = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json";
            format!("{head}\r\nauthorization: Bearer key\r\ncontent-length: {length}\r\n\r\n{start}").into()
        });
        let (whole, stream) = (whole_reply().concat().into(), streamed_reply(1));
        Ok(Peers {
            listener,
            served: Vec::new(),
            streams: Vec::new(),
            whole,
            stream,
            requests,
            serial: 0,
        })
    }

    pub(super) fn address(&self) -> Result<String> {
        Ok(self.listener.local_addr()?.to_string())
    }

    /// A proxy may ask the server a question before it answers any.
    pub(super) fn wait_for(&mut self, address: &str) -> Result<()> {
        self.serve_until(|| Ok(TcpStream::connect(address).is_ok()))?;
        self.flood(address, Duration::from_millis(300)).map(drop)
    }

    /// How many requests a closed loop got through.
    pub(super) fn flood(&mut self, address: &str, length: Duration) -> Result<u64> {
        let mut clients =
            (0..CONNECTIONS).map(|_| self.ask(address, false)).collect::<Result<Vec<_>>>()?;
        let (start, mut count, reply_end) = (Instant::now(), 0, self.reply_end());
        while !clients.is_empty() {
            self.serve();
            let (is_over, mut nth) = (start.elapsed() >= length, 0);
            ensure!(start.elapsed() < length + PATIENCE, "{address} does not answer");
            while let Some(client) = clients.get_mut(nth) {
                nth += 1;
                match client.poll(&[&reply_end])? {
                    None => {}
                    Some(_) if is_over => drop(clients.swap_remove(nth - 1)),
                    Some(_) => {
                        count += 1;
                        self.send(client, false)?;
                    }
                }
            }
        }
        Ok(count)
    }

    /// The milliseconds that each request, or each chunk of a stream, took from when it was due.
    pub(super) fn pace(
        &mut self,
        address: &str,
        are_chunks: bool,
        length: Duration,
    ) -> Result<Vec<f64>> {
        let mut client = self.ask(address, are_chunks)?;
        let end = if are_chunks { b"\n\n\r\n".to_vec() } else { self.reply_end() };
        let first: &[u8] = if are_chunks { b"\r\n\r\n" } else { &end };
        self.serve_until(|| Ok(client.poll(&[first])?.is_some()))?;
        let (start, mut times) = (Instant::now(), Vec::new());
        for due in (1..).map(|nth| start + GAP * nth).take_while(|due| *due - start <= length) {
            while Instant::now() < due {}
            match self.streams.last_mut().filter(|_| are_chunks) {
                Some(socket) => socket.stream.write_all(self.stream[1].as_bytes())?,
                None => self.send(&mut client, false)?,
            }
            self.serve_until(|| Ok(client.poll(&[&end])?.is_some()))?;
            times.push(due.elapsed().as_secs_f64() * 1e3);
        }
        self.streams.clear();
        Ok(times)
    }

    /// Opens so many, and sends each a hundred tokens.
    pub(super) fn hold_streams(&mut self, address: &str, count: usize) -> Result<()> {
        let mut clients = Vec::new();
        for _ in 0..count {
            let mut client = self.ask(address, true)?;
            self.serve_until(|| Ok(client.poll(&[b"\r\n\r\n"])?.is_some()))?;
            clients.push(client);
        }
        for _ in 0..100 {
            for socket in &mut self.streams {
                socket.stream.write_all(self.stream[1].as_bytes())?;
            }
            for client in &mut clients {
                self.serve_until(|| Ok(client.poll(&[b"\n\n\r\n"])?.is_some()))?;
            }
        }
        self.streams.clear();
        Ok(())
    }

    fn reply_end(&self) -> Vec<u8> {
        self.whole[self.whole.len() - 16..].to_vec()
    }

    fn ask(&mut self, address: &str, is_streamed: bool) -> Result<Socket> {
        let mut client = Socket::new(TcpStream::connect(address)?)?;
        self.send(&mut client, is_streamed)?;
        Ok(client)
    }

    fn send(&mut self, client: &mut Socket, is_streamed: bool) -> Result<()> {
        self.serial += 1;
        let (start, end) =
            (&self.requests[usize::from(is_streamed)], request_end(self.serial, is_streamed));
        Ok(client.stream.write_all(&[start, end.as_bytes()].concat())?)
    }

    fn serve_until(&mut self, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while !is_done()? {
            ensure!(start.elapsed() < PATIENCE, "a proxy does not answer");
            self.serve();
        }
        Ok(())
    }

    fn serve(&mut self) {
        self.served.extend(self.listener.accept().ok().and_then(|it| Socket::new(it.0).ok()));
        for nth in (0..self.served.len()).rev() {
            let socket = &mut self.served[nth];
            let reply = match socket.poll(&[WHOLE, STREAMED, b"\r\n\r\n"]) {
                Ok(None) => continue,
                Ok(Some(0)) => &self.whole[..],
                Ok(Some(1)) => {
                    let _ = socket.stream.write_all(self.stream[0].as_bytes());
                    self.streams.push(self.served.swap_remove(nth));
                    continue;
                }
                Ok(_) if socket.buffer.starts_with(b"POST") => continue,
                Ok(_) => {
                    b"HTTP/1.1 404 Not Found\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
                }
                Err(_) => {
                    self.served.swap_remove(nth);
                    continue;
                }
            };
            let _ = socket.stream.write_all(reply);
        }
    }
}

fn request_end(serial: u64, is_streamed: bool) -> String {
    format!(r#"{serial:010}: where is it now?"}}],"stream":{is_streamed}}}"#)
}
