//! The questions that are put to a server before a run.

use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::net::lookup_host;
use tokio::time::timeout;

use super::{Protocol, TargetSpec};
use crate::Error;
use crate::address::Address;
use crate::exchange::{Exchange, Failure, FailureKind};
use crate::net::{Connector, Tls, grpc, http1};
use crate::reply::Reading;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(3);
const CHECK_ADDRESS: &str = "Check the address, and that the server is up";

pub(super) struct Probe {
    pub address: Address,
    pub connector: Connector,
}

impl Probe {
    /// Settles on the first of the host's addresses that takes a connection.
    pub(super) async fn connect(spec: &TargetSpec, address: Address) -> Result<Probe, Error> {
        let unreachable =
            |reason, remedy| Error::Unreachable { url: address.name(""), reason, remedy };
        let tls = address.has_tls().then(|| Tls::new(&address, spec.ca_file.as_deref()));
        let tls = tls.transpose()?;
        let peers = timeout(CONNECT_TIMEOUT, lookup_host((&*address.host, address.port))).await;
        let peers: Vec<_> = (peers.unwrap_or_else(|late| Err(late.into())))
            .map_err(|error| unreachable(error.to_string(), "Check the host's name"))?
            .collect();
        let is_grpc = address.is_grpc() || spec.protocol == Some(Protocol::KserveGrpc);
        let mut failure = FailureKind::Connect.because("the host has no address");
        for peer in peers {
            let connector = Connector { peer, tls: tls.clone() };
            let trial = if is_grpc { connector.for_grpc() } else { connector.clone() };
            let mut exchange = Exchange::new(Reading::Keep);
            match within(CONNECT_TIMEOUT, trial.connect(&mut exchange)).await {
                Ok(_) => return Ok(Probe { address, connector }),
                Err(latest) if failure.kind != FailureKind::Tls => failure = latest,
                Err(_) => {}
            }
        }
        let remedy = match failure.kind {
            FailureKind::Tls if failure.detail.contains("certificate") => {
                "Check the host name, and give the certificate of its authority with --ca-file"
            }
            FailureKind::Tls => "Check that the server speaks TLS on this port",
            _ => CHECK_ADDRESS,
        };
        Err(unreachable(failure.detail, remedy))
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        self.ask("GET", path, b"").await
    }

    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: &[u8],
    ) -> Result<T, Failure> {
        let json = [("content-type", "application/json")];
        let mut request = http1::head(&self.address, method, path, &json[..body.len().min(1)]);
        http1::add_body(&mut request, body);
        let (pool, mut exchange) =
            (http1::Pool::new(self.connector.clone()), Exchange::new(Reading::Keep));
        let ended = within(REPLY_TIMEOUT, pool.call(request, &mut exchange)).await?;
        exchange.reply.finish(ended)?;
        serde_json::from_slice(&exchange.reply.body)
            .map_err(|_| FailureKind::Http(200).because("the reply is not the JSON expected"))
    }

    pub(super) async fn call<T: prost::Message + Default>(
        &self,
        method: &str,
        message: &impl prost::Message,
    ) -> Result<T, Failure> {
        let head =
            grpc::head(&self.address, method).map_err(|it| FailureKind::Connect.because(it))?;
        let (channels, mut exchange) =
            (grpc::Channels::new(&self.connector), Exchange::new(Reading::Keep));
        let call = channels.call(head, grpc::frame(message).into(), &mut exchange);
        within(REPLY_TIMEOUT, call).await?;
        T::decode(exchange.reply.body.get(grpc::PREFIX_BYTES..).unwrap_or_default())
            .map_err(|error| FailureKind::BadReply.because(error))
    }

    /// For a question that had to be answered: `what` completes "did not give".
    pub(super) fn unanswered(&self, what: &str, failure: &Failure, remedy: &str) -> Error {
        let remedy = if failure.is_denial() { Failure::CHECK_CREDENTIALS } else { remedy };
        self.unexpected(format!("did not give {what} ({}). {remedy}", failure.told(&self.address)))
    }

    pub(super) fn unexpected(&self, message: String) -> Error {
        Error::Unexpected { url: self.address.name(""), message }
    }

    /// The only one of a server's models.
    pub(super) fn only_model(&self, mut names: Vec<String>) -> Result<String, Error> {
        const MAX_LISTED: usize = 12;
        names.sort();
        names.dedup();
        let more = if names.len() > MAX_LISTED { ", ..." } else { "" };
        match &names[..] {
            [only] => Ok(only.clone()),
            [] => Err(self.unexpected("has no model ready. Load one, or give --model".to_owned())),
            _ => Err(self.unexpected(format!(
                "serves several models. Choose one with --model: {}{more}",
                names[..names.len().min(MAX_LISTED)].join(", ")
            ))),
        }
    }
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let late = |_| Err(FailureKind::Timeout.because(format!("no answer in {} s", limit.as_secs())));
    timeout(limit, work).await.unwrap_or_else(late)
}
