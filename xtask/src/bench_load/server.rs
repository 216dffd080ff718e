//! A chat server on loopback that answers at once, always the same, and counts its replies.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

pub(super) const MODEL: &str = "bench";

pub(super) struct Server {
    pub address: String,
    replies: Arc<AtomicU64>,
}

impl Server {
    /// A reply is these writes.
    pub(super) fn start(writes: Vec<String>) -> io::Result<Server> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let server =
            Server { address: listener.local_addr()?.to_string(), replies: Arc::default() };
        let (writes, replies) = (Arc::new(writes), server.replies.clone());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (writes, replies) = (writes.clone(), replies.clone());
                std::thread::spawn(move || converse(&socket, &writes, &replies));
            }
        });
        Ok(server)
    }

    pub(super) fn url(&self) -> String {
        format!("http://{}/v1/chat/completions", self.address)
    }

    pub(super) fn replies(&self) -> u64 {
        self.replies.load(Ordering::Relaxed)
    }
}

fn converse(mut socket: &TcpStream, writes: &[String], replies: &AtomicU64) -> io::Result<()> {
    const LENGTH: &str = "content-length:";
    socket.set_nodelay(true)?;
    let (mut reader, mut line, mut body) = (BufReader::new(socket), String::new(), Vec::new());
    loop {
        let (mut is_post, mut length) = (false, 0);
        while line != "\r\n" {
            line.clear();
            if reader.read_line(&mut line)? == 0 {
                return Ok(());
            }
            is_post |= line.starts_with("POST ");
            if line.starts_with(['c', 'C']) && line.to_lowercase().starts_with(LENGTH) {
                length = line[LENGTH.len()..].trim().parse().map_err(io::Error::other)?;
            }
        }
        line.clear();
        body.resize(length, 0);
        reader.read_exact(&mut body)?;
        if is_post {
            writes.iter().try_for_each(|piece| socket.write_all(piece.as_bytes()))?;
            replies.fetch_add(1, Ordering::Relaxed);
        } else {
            socket.write_all(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")?;
        }
    }
}

fn message(object: &str, choices: Value, output_tokens: Option<u64>) -> Value {
    let usage = output_tokens.map(
        |tokens| json!({"prompt_tokens": 32, "completion_tokens": tokens, "total_tokens": 32 + tokens}),
    );
    json!({
        "id": "chatcmpl-1", "object": object, "created": 1, "model": MODEL,
        "choices": choices, "usage": usage,
    })
}

pub fn whole_reply() -> Vec<String> {
    let answer = json!({"role": "assistant", "content": "word"});
    let choices = json!([{"index": 0, "message": answer, "finish_reason": "length"}]);
    let body = message("chat.completion", choices, Some(1)).to_string();
    let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length:";
    vec![format!("{head} {}\r\n\r\n{body}", body.len())]
}

pub fn streamed_reply(chunks: u64) -> Vec<String> {
    let event = |data: &dyn std::fmt::Display| {
        let event = format!("data: {data}\n\n");
        format!("{:x}\r\n{event}\r\n", event.len())
    };
    let chunk = |choices, tokens| event(&message("chat.completion.chunk", choices, tokens));
    let token = json!([{"index": 0, "delta": {"content": " word"}, "finish_reason": null}]);
    let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\
                transfer-encoding: chunked\r\n\r\n";
    let mut writes = vec![head.to_owned()];
    writes.extend(std::iter::repeat_n(chunk(token, None), chunks as usize));
    writes.push(chunk(json!([]), Some(chunks)) + &event(&"[DONE]") + "0\r\n\r\n");
    writes
}
