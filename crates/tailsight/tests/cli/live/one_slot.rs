//! A server on loopback whose capacity is known exactly, however busy the machine is: each request
//! books the one slot for a set time, and is answered when its booking ends.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub struct OneSlot {
    pub url: String,
}

impl OneSlot {
    /// It takes requests without a body, and does not notice a caller that gives up.
    pub fn start(per_second: u32) -> OneSlot {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/work", listener.local_addr().unwrap());
        let (service, free_at) =
            (Duration::from_secs(1) / per_second, Arc::new(Mutex::new(Instant::now())));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let free_at = free_at.clone();
                std::thread::spawn(move || converse(&socket, service, &free_at));
            }
        });
        OneSlot { url }
    }
}

fn converse(mut socket: &TcpStream, service: Duration, free_at: &Mutex<Instant>) -> io::Result<()> {
    for line in BufReader::new(socket).lines() {
        if !line?.is_empty() {
            continue;
        }
        let mut free_at = free_at.lock().unwrap();
        let now = Instant::now();
        let wait = free_at.saturating_duration_since(now);
        *free_at = now + wait + service;
        drop(free_at);
        std::thread::sleep(wait + service);
        let [queue, model] = [wait, service].map(|time| time.as_secs_f64() * 1e3);
        let timing = format!("server-timing: queue;dur={queue:.3}, model;dur={model:.3}");
        let reply = format!("HTTP/1.1 200 OK\r\n{timing}\r\ncontent-length: 2\r\n\r\nok");
        socket.write_all(reply.as_bytes())?;
    }
    Ok(())
}
