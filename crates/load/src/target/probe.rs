//! The questions that are put to a server before a run.

use std::time::Duration;

use serde::de::DeserializeOwned;
use tailsight_net::reply::Reading;
use tailsight_net::{
    Address, Connector, Exchange, Failure, FailureKind, check_credentials, grpc, http1, within,
};
use tailsight_report::Flag;

use crate::Error;
use crate::request::messages::SERVICE;

const REPLY_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Probe {
    pub address: Address,
    pub connector: Connector,
}

impl Probe {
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
        let head = grpc::head(&self.address, &format!("{SERVICE}/{method}"))
            .map_err(|it| FailureKind::Connect.because(it))?;
        let (channels, mut exchange) =
            (grpc::Channels::new(&self.connector), Exchange::new(Reading::Keep));
        let call = channels.call(head, grpc::frame(message).into(), &mut exchange);
        within(REPLY_TIMEOUT, call).await?;
        T::decode(exchange.reply.body.get(grpc::PREFIX_BYTES..).unwrap_or_default())
            .map_err(|error| FailureKind::BadReply.because(error))
    }

    /// For a question that had to be answered: `what` completes "did not give".
    pub(super) fn failed_to_give(&self, what: &str, failure: &Failure, remedy: &str) -> Error {
        let remedy = if failure.kind.is_denial() { &check_credentials() } else { remedy };
        self.unexpected(format!(
            "did not give {what} ({}). {remedy}",
            failure.describe(&self.address)
        ))
    }

    pub(super) fn unexpected(&self, message: String) -> Error {
        tailsight_net::Error::Unexpected { url: self.address.name_of(""), message }.into()
    }

    /// The only one of a server's models.
    pub(super) fn only_model(&self, mut names: Vec<String>) -> Result<String, Error> {
        const MAX_LISTED: usize = 12;
        names.sort();
        names.dedup();
        let more = if names.len() > MAX_LISTED { ", ..." } else { "" };
        let flag = Flag::Model;
        match &names[..] {
            [only] => Ok(only.clone()),
            [] => Err(self.unexpected(format!("has no model ready. Load one, or give {flag}"))),
            _ => Err(self.unexpected(format!(
                "serves several models. Choose one with {flag}: {}{more}",
                names[..names.len().min(MAX_LISTED)].join(", ")
            ))),
        }
    }
}
