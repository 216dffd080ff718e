//! An HTTP server that keeps its connections, serves them side by side, and can stream.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

#[derive(Clone)]
pub struct Request {
    pub head: String,
    pub body: Vec<u8>,
    /// Which connection it came on.
    pub connection: usize,
}

impl Request {
    pub fn path(&self) -> &str {
        self.head.split([' ', '?']).nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// Binary tensors may follow it.
    pub fn json(&self) -> Value {
        serde_json::Deserializer::from_slice(&self.body).into_iter().next().unwrap().unwrap()
    }
}

pub struct Replier(pub TcpStream);

impl Replier {
    pub fn json(&mut self, body: impl ToString) {
        self.whole("200 OK", body);
    }

    /// More header lines may follow the status.
    pub fn whole(&mut self, status: &str, body: impl ToString) {
        let body = body.to_string();
        self.raw(&format!(
            "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        ));
    }

    /// Each piece comes after its wait in milliseconds.
    pub fn stream(&mut self, media: &str, pieces: &[(u64, String)]) {
        self.raw(&format!(
            "HTTP/1.1 200 OK\r\ncontent-type: {media}\r\ntransfer-encoding: chunked\r\n\r\n"
        ));
        for (wait, piece) in pieces {
            sleep(*wait);
            self.raw(&format!("{:x}\r\n{piece}\r\n", piece.len()));
        }
        self.raw("0\r\n\r\n");
    }

    pub fn events(&mut self, events: &[(u64, Value)]) {
        let pieces = events.iter().map(|(wait, event)| (*wait, format!("data: {event}\n\n")));
        self.stream("text/event-stream", &pieces.collect::<Vec<_>>());
    }

    /// A client that has given up is no fault of the test's.
    pub fn raw(&mut self, text: &str) {
        let _ = self.0.write_all(text.as_bytes());
    }

    pub fn hang_up(&mut self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }
}

pub fn sleep(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn answering(answer: impl Fn(&Request, &mut Replier) + Send + Sync + 'static) -> Server {
        Server::start(&[], answer)
    }

    /// A question about the server is answered from `pages`, or with 404. The rest is load.
    pub fn start(
        pages: &[(&'static str, Value)],
        answer: impl Fn(&Request, &mut Replier) + Send + Sync + 'static,
    ) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (pages, requests) = (pages.to_vec(), Arc::<Mutex<Vec<Request>>>::default());
        let log = requests.clone();
        let answer = Arc::new(move |request: Request, replier: &mut Replier| {
            if request.header("traceparent").is_some() {
                log.lock().unwrap().push(request.clone());
                return answer(&request, replier);
            }
            match pages.iter().find(|(path, _)| *path == request.path()) {
                Some((_, page)) => replier.json(page),
                None => replier.whole("404 Not Found", "{}"),
            }
        });
        std::thread::spawn(move || {
            for (connection, socket) in listener.incoming().flatten().enumerate() {
                let answer = answer.clone();
                std::thread::spawn(move || converse(socket, connection, &*answer));
            }
        });
        Server { url, requests }
    }

    pub fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn converse(
    socket: TcpStream,
    connection: usize,
    answer: &impl Fn(Request, &mut Replier),
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut reader, mut replier) = (BufReader::new(socket.try_clone()?), Replier(socket));
    loop {
        let mut request = Request { head: String::new(), body: Vec::new(), connection };
        while !request.head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut request.head)? == 0 {
                return Ok(());
            }
        }
        let length = request.header("content-length").map_or(0, |it| it.parse().unwrap());
        (&mut reader).take(length).read_to_end(&mut request.body)?;
        answer(request, &mut replier);
    }
}
