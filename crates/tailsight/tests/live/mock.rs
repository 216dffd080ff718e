//! A small HTTP server on loopback, with or without TLS.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone)]
pub struct Request {
    /// The request line and the headers.
    pub head: String,
    pub body: String,
}

impl Request {
    pub fn path(&self) -> &str {
        self.head.split([' ', '?']).nth(1).unwrap()
    }
}

/// The status, which more header lines may follow, and the body. `None` drops the connection.
pub type Answer = Option<(String, String)>;

pub fn ok(body: impl ToString) -> Answer {
    status("200 OK", body)
}

pub fn status(status: &str, body: impl ToString) -> Answer {
    Some((status.to_owned(), body.to_string()))
}

/// A Triton that has served ten more requests at each scrape, each with 3 ms in the queue.
pub fn busy_triton() -> impl Fn(&Request) -> Answer + Send + 'static {
    let scrapes = AtomicU64::new(0);
    move |_| {
        let requests = 10 * scrapes.fetch_add(1, Ordering::Relaxed);
        let counters =
            [("request_success", 1), ("request_duration_us", 9000), ("queue_duration_us", 3000)];
        let line = |(name, each): (&str, u64)| {
            format!("nv_inference_{name}{{model=\"embed\",version=\"1\"}} {}\n", each * requests)
        };
        ok(counters.map(line).concat())
    }
}

pub struct Mock {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    pub fn start(answer: impl Fn(&Request) -> Answer + Send + 'static) -> Mock {
        Mock::serve(None, answer)
    }

    /// Also gives the certificate of its authority, as PEM.
    pub fn with_tls(answer: impl Fn(&Request) -> Answer + Send + 'static) -> (Mock, String) {
        let (config, authority) = certified();
        (Mock::serve(Some(Arc::new(config)), answer), authority)
    }

    pub fn at(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    fn serve(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&Request) -> Answer + Send + 'static,
    ) -> Mock {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        let answer = move |request: Request| {
            log.lock().unwrap().push(request.clone());
            answer(&request)
        };
        let converse = move |socket: TcpStream| match tls.clone() {
            Some(tls) => {
                exchange(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket), &answer)
            }
            None => exchange(socket, &answer),
        };
        std::thread::spawn(move || listener.incoming().flatten().map(converse).for_each(drop));
        Mock { url, requests }
    }
}

/// A certificate for 127.0.0.1, and that of its authority as PEM.
pub fn certified() -> (ServerConfig, String) {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let server = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let chain = vec![server.signed_by(&key, &authority).unwrap().der().clone()];
    let key = key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder_with_provider(super::client::cryptography().into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth().with_single_cert(chain, key);
    (config.unwrap(), authority.pem())
}

fn exchange(mut stream: impl Read + Write, answer: impl Fn(Request) -> Answer) -> io::Result<()> {
    let mut reader = BufReader::new(&mut stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Ok(());
        }
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = String::new();
    reader.take(length.map_or(0, |length| length.parse().unwrap())).read_to_string(&mut body)?;
    let Some((status, body)) = answer(Request { head, body }) else { return Ok(()) };
    let length = body.len();
    write!(
        stream,
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
    )?;
    stream.flush()
}
